# ISSA's Table 1 on one task, with ISSA's default frames and action repeat for every method. The video modes need `make assets`.
version: 1
name: laptop/issa_equal_budget
algo: [issa, drqv2, svea]
env: [cartpole_swingup]
seed: [21, 22, 23]
frames: 300_000
action_repeat: 8
episodes: 30
modes: [train, color_hard, video_easy, video_hard]
