# ISSA+ on both benchmarks, in every mode. The two video modes need `make assets`.
version: 1
name: laptop/issa_plus
algo: [issa_plus]
seed: [1, 2, 3]
episodes: 30
variants:
  - env: [walker_walk, walker_stand, cartpole_swingup, ball_in_cup_catch, finger_spin]
    modes: [train, color_easy, color_hard, video_easy, video_hard, video_synthetic]
    validation_modes: [video_synthetic]
  - env: [drawer_open, drawer_close]
