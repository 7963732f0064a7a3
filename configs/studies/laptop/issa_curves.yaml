# ISSA's Figure 4: learning curves, with one budget and one action repeat for all methods.
version: 1
name: laptop/issa_curves
algo: [sac, svea, issa]
env: [cartpole_swingup]
seed: [1, 2, 3]
frames: 150_000
action_repeat: 3
validations: 20
modes: [train]
