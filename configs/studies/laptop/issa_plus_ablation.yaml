# ISSA+ with one component removed. The complete method is in laptop/issa_plus.
version: 1
name: laptop/issa_plus_ablation
algo: [issa_plus]
env: [cartpole_swingup]
seed: [1]
episodes: 30
modes: [train, color_hard, video_easy, video_hard]
variants:
  - use_mask: false
  - state_weight: 0
  - scene_randomization: false
