# ISSA's Figure 5: ISSA, ISSA_PV and DIL. The report derives ISSA_PV from ISSA's runs.
version: 1
name: paper/issa_ablation
algo: [issa, dil]
env: [walker_walk, walker_stand, walker_run, cheetah_run, hopper_stand,
      cartpole_swingup, ball_in_cup_catch, finger_spin]  # the paper's text names only the first five
seed: [1, 2, 3, 4, 5]
preset: paper
validations: 30
validation_episodes: 10
modes: [train]
