# ISSA+ with its defaults for untuned tasks. `video_hard` needs `make assets`.
version: 1
name: laptop/issa_plus_untuned
algo: [issa_plus]
seed: [1]
episodes: 30
variants:
  - env: [cheetah_run, walker_run]
    modes: [train, color_hard, video_hard]
    validation_modes: [video_synthetic]
  - env: [quadruped_walk, reacher_hard]
    modes: [train]
