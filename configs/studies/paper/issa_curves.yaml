# ISSA's Figure 4: learning curves, with one budget and one action repeat for all methods.
version: 1
name: paper/issa_curves
algo: [sac, svea, issa]
env: [walker_walk, walker_stand, walker_run, cheetah_run, hopper_stand,
      cartpole_swingup, ball_in_cup_catch, finger_spin]  # the paper's text names only the first five
seed: [1, 2, 3, 4, 5]
preset: paper
frames: 300_000
action_repeat: 3
validations: 30
validation_episodes: 10
modes: [train]
episodes: 10
