# ISSA's Table 1: returns under random colors and video backgrounds.
version: 1
name: laptop/issa_table1
algo: [sac, drq, svea, issa, issa_plus]
env: [cartpole_swingup]
seed: [1, 2, 3]
modes: [train, color_hard, video_synthetic]  # generated backgrounds need no download
