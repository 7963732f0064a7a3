# ISSA's Figure 5: ISSA, ISSA_PV and DIL. The report derives ISSA_PV from ISSA's runs.
version: 1
name: laptop/issa_ablation
algo: [issa, dil]
env: [cartpole_swingup]
seed: [1, 2, 3]
validations: 20
modes: [train]
