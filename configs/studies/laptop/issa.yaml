# ISSA's default on the tasks of its paper's Tables 1 and 2.
version: 1
name: laptop/issa
algo: [issa]
env: [walker_walk, walker_stand, ball_in_cup_catch, finger_spin]
seed: [21]
episodes: 30
modes: [train, color_hard, video_easy]
variants:
  - {}
  - {env: [cartpole_swingup], seed: [21, 22, 23]}
  - {env: [drawer_open], modes: [train, black, blanket, fabric, metal, marble, wood]}
