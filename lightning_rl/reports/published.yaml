# Scores from other publications, as printed there. None was measured with this package.
version: 1

# Methods that this package implements. A report shows each score below the study's own, in a separate row.
sources:
  - name: ISSA paper
    note: >-
      Table 1 of "Generalization Enhancement of Visual Reinforcement Learning through Internal States", 5 runs.
      ISSA trains with the simulator state; the other methods do not.
      The paper states that it uses the hard modes, but its SVEA video column nearly equals DMControl-GB's
      video_easy scores, and several other video entries equal that benchmark's color scores.
    metrics: [return]
    algos: [sac, drq, soda, svea, drqv2, issa]
    scores:
      color_hard:
        walker_walk: [173 ± 23, 520 ± 91, 660 ± 59, 760 ± 145, 673 ± 43, 837 ± 105]
        walker_stand: [371 ± 90, 770 ± 73, 930 ± 12, 942 ± 26, 861 ± 24, 978 ± 85]
        cartpole_swingup: [248 ± 24, 586 ± 52, 819 ± 22, 835 ± 20, 814 ± 80, 873 ± 28]
        ball_in_cup_catch: [172 ± 21, 365 ± 210, 949 ± 19, 961 ± 7, 469 ± 99, 997 ± 23]
        finger_spin: [372 ± 64, 776 ± 134, 896 ± 82, 977 ± 5, 730 ± 110, 970 ± 19]
      video_hard:
        walker_walk: [142 ± 17, 516 ± 93, 692 ± 68, 819 ± 71, 719 ± 27, 894 ± 27]
        walker_stand: [349 ± 103, 790 ± 76, 893 ± 12, 961 ± 8, 673 ± 19, 935 ± 23]
        cartpole_swingup: [248 ± 23, 579 ± 47, 758 ± 62, 782 ± 27, 267 ± 41, 836 ± 76]
        ball_in_cup_catch: [151 ± 36, 365 ± 210, 875 ± 56, 871 ± 106, 469 ± 99, 967 ± 57]
        finger_spin: [280 ± 17, 776 ± 134, 793 ± 128, 803 ± 33, 780 ± 72, 848 ± 24]
  - name: ISSA paper
    note: >-
      Table 2 of "Generalization Enhancement of Visual Reinforcement Learning through Internal States", 5 runs.
      ISSA trains with the simulator state; the other methods do not.
      The paper used DrawerWorld on Meta-World v1, whose success criterion is closer to success_loose than to success.
    metrics: [success, success_loose]
    algos: [sac, drq, pad, svea, issa]
    scores:
      train:
        drawer_open: [98 ± 2, 100 ± 0, 84 ± 7, 87 ± 5, 100 ± 0]
        drawer_close: [100 ± 0, 91 ± 7, 95 ± 3, 60 ± 23, 100 ± 0]
      black:
        drawer_open: [95 ± 2, 99 ± 1, 95 ± 3, 56 ± 29, 100 ± 0]
        drawer_close: [75 ± 4, 65 ± 13, 64 ± 9, 55 ± 16, 100 ± 0]
      blanket:
        drawer_open: [28 ± 8, 28 ± 15, 54 ± 6, 35 ± 23, 91 ± 4]
        drawer_close: [0 ± 0, 44 ± 23, 0 ± 0, 4 ± 6, 83 ± 8]
      fabric:
        drawer_open: [2 ± 1, 0 ± 0, 20 ± 6, 25 ± 12, 85 ± 3]
        drawer_close: [0 ± 0, 80 ± 14, 0 ± 0, 3 ± 4, 87 ± 3]
      metal:
        drawer_open: [35 ± 7, 35 ± 35, 81 ± 3, 83 ± 10, 98 ± 1]
        drawer_close: [0 ± 0, 51 ± 25, 2 ± 2, 47 ± 11, 97 ± 4]
      marble:
        drawer_open: [3 ± 1, 0 ± 0, 3 ± 1, 18 ± 24, 56 ± 8]
        drawer_close: [0 ± 0, 86 ± 10, 0 ± 0, 25 ± 3, 89 ± 2]
      wood:
        drawer_open: [18 ± 5, 5 ± 3, 39 ± 9, 40 ± 6, 93 ± 4]
        drawer_close: [0 ± 0, 50 ± 32, 12 ± 2, 26 ± 2, 70 ± 7]
  - name: DMControl-GB
    note: >-
      The results table in the repository nicklashansen/dmcontrol-generalization-benchmark, whose code trains
      for 500k agent steps. SODA and SVEA are the variants that overlay Places365 images.
    metrics: [return]
    algos: [drq, pad, soda, svea]
    scores:
      color_hard:
        walker_walk: [520, 468, 692, 749]
        walker_stand: [770, 797, 893, 933]
        cartpole_swingup: [586, 630, 805, 832]
        ball_in_cup_catch: [365, 563, 949, 959]
        finger_spin: [776, 803, 793, 972]
      video_easy:
        walker_walk: [682, 717, 768, 819]
        walker_stand: [873, 935, 955, 961]
        cartpole_swingup: [485, 521, 758, 782]
        ball_in_cup_catch: [318, 436, 875, 871]
        finger_spin: [533, 691, 695, 808]
  - name: SimGRL
    note: >-
      The results table in the repository W-Song11/SimGRL, 5 seeds, which mostly quotes these methods from
      other papers.
    metrics: [return]
    algos: [sac, drq, soda, svea]
    scores:
      video_hard:
        walker_walk: [122, 121, 312, 385]
        walker_stand: [231, 252, 771, 834]
        cartpole_swingup: [158, 136, 429, 393]
        ball_in_cup_catch: [101, 100, 327, 403]
        finger_spin: [13, 38, 302, 335]

# The highest published returns on DMControl-GB. A report shows them in a separate table, with the best of each cell.
dmcgb:
  note: >-
    The best of each cell is the maximum over the comparable methods in this table, so no single method attains
    the whole row. It omits the ISSA paper's Table 1, which is higher in some cells but whose evaluation modes are
    uncertain. The tables of PIE-G, SAM-G, SECANT and FTD were not checked, so higher returns may exist, especially
    in color_hard.
  envs: [walker_walk, walker_stand, cartpole_swingup, ball_in_cup_catch, finger_spin, cheetah_run]
  methods:
    - name: EAGLE
      extra_information: state teacher, learned mask
      note: arXiv 2401.09258, from the table on its project page.
      comparable: true
      returns:
        video_easy: [929, 978, 861, 973, 934, 463]
        video_hard: [883, 941, 623, 944, 798, 435]
    - name: SMG
      extra_information: none
      note: As quoted in ACO-MoE's table (arXiv 2604.24661).
      comparable: true
      returns:
        color_hard: [739, 878, 726, null, 841, 299]
        video_hard: [814, 955, 764, null, 910, 303]
    - name: MaDi
      extra_information: none
      note: The results table in the repository bramgrooten/mask-distractions.
      comparable: true
      returns:
        video_hard: [858, 824, 769, 610, 566, null]
    - name: SimGRL
      extra_information: none
      note: The results table in the repository W-Song11/SimGRL, 5 seeds.
      comparable: true
      returns:
        video_easy: [910, 973, 838, 964, 983, 317]
        video_hard: [773, 932, 727, 902, 864, 301]
    - name: SADA
      extra_information: none
      note: >-
        The results table in the repository aalmuzairee/SADA, 5 seeds, 1M frames. It was evaluated on DMC-GB2,
        whose color lists are DMControl-GB's. Its video modes differ, so their returns are omitted.
      comparable: true
      returns:
        color_hard: [825, 963, 716, 961, 868, 239]
    - name: SVEA (random convolution)
      extra_information: none
      note: The results table in the repository nicklashansen/dmcontrol-generalization-benchmark.
      comparable: true
      returns:
        color_hard: [760, 942, 837, 961, 977, null]
    - name: ACO-MoE
      extra_information: simulator masks
      note: >-
        arXiv 2604.24661. Not comparable, and excluded from the best of each cell: it was evaluated on other colors
        and on DAVIS clips, at 64 px, for 10 episodes.
      comparable: false
      returns:
        color_hard: [942, 981, 832, null, 488, 787]
        video_hard: [920, 971, 845, null, 490, 761]

# The highest published returns on DMC-GB2. Its modes video_easy and video_hard are screen_video_easy and screen_video_hard here.
dmcgb2:
  note: >-
    DMC-GB2's protocol is 1M training frames at an action repeat of 2, and 100 episodes in each mode, with its lists
    of colors and all of its clips.
  envs: [walker_walk, walker_stand, cheetah_run, finger_spin, cartpole_swingup, ball_in_cup_catch]
  methods:
    - name: SADA
      extra_information: none
      note: The results table in the repository aalmuzairee/SADA, 5 seeds. It trains with Places365 overlays.
      comparable: true
      returns:
        rotate_easy: [808, 958, 302, 870, 743, 909]
        rotate_hard: [799, 960, 290, 862, 746, 908]
        shift_easy: [824, 962, 348, 903, 798, 947]
        shift_hard: [641, 870, 284, 802, 719, 871]
        rotate_shift_easy: [663, 897, 231, 732, 644, 815]
        rotate_shift_hard: [307, 652, 131, 476, 497, 668]
        color_easy: [837, 965, 252, 895, 704, 969]
        color_hard: [825, 963, 239, 868, 716, 961]
        screen_video_easy: [791, 923, 121, 875, 524, 934]
        screen_video_hard: [270, 702, 82, 566, 363, 662]
        color_video_easy: [791, 945, 153, 850, 570, 931]
        color_video_hard: [686, 906, 99, 633, 426, 697]
