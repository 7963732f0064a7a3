# The pixel baselines at their CPU defaults, in every mode. The two video modes need `make assets`.
version: 1
name: laptop/baselines
algo: [drq, drqv2, svea, soda, pad, sac]
env: [cartpole_swingup]
seed: [1]
modes: [train, color_easy, color_hard, video_easy, video_hard, video_synthetic]
