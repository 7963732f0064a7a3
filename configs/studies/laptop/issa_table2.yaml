# ISSA's Table 2: success on the drawers under new table textures.
version: 1
name: laptop/issa_table2
algo: [sac, svea, issa, issa_plus]
env: [drawer_close]
seed: [1, 2, 3]
episodes: 20
