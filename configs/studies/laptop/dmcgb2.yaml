# ISSA+ on the six tasks and twelve modes of DMC-GB2. The four video modes need `make assets`.
version: 1
name: laptop/dmcgb2
algo: [issa_plus]
preset: dmcgb2
env: [walker_walk, walker_stand, cheetah_run, finger_spin, cartpole_swingup, ball_in_cup_catch]
seed: [1]
episodes: 20
modes:
  - rotate_easy
  - rotate_hard
  - shift_easy
  - shift_hard
  - rotate_shift_easy
  - rotate_shift_hard
  - color_easy
  - color_hard
  - screen_video_easy
  - screen_video_hard
  - color_video_easy
  - color_video_hard
validation_modes: [video_synthetic]
