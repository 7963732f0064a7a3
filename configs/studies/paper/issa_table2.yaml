# ISSA's Table 2: success on the drawers under new table textures.
version: 1
name: paper/issa_table2
algo: [sac, drq, pad, svea, issa]
env: [drawer_open, drawer_close]
seed: [1, 2, 3, 4, 5]
preset: paper
episodes: 100
