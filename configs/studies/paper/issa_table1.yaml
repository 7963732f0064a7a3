# ISSA's Table 1: returns under random colors and video backgrounds.
version: 1
name: paper/issa_table1
variants:
  - {algo: [sac, drq, soda, svea, drqv2, issa]}
  - {algo: svea, augment: overlay}  # the paper quotes this variant for videos, and random convolution for colors
env: [walker_walk, walker_stand, cartpole_swingup, ball_in_cup_catch, finger_spin]
seed: [1, 2, 3, 4, 5]
preset: paper
modes: [train, color_hard, video_easy, video_hard]  # the clips come from `make assets` or videos=DIR
episodes: 100
