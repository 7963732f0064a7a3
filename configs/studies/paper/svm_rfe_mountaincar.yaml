# SVM-RFE's Figures 7 to 9: training return on average, and for the worst and best seeds.
version: 1
name: paper/svm_rfe_mountaincar
env: [MountainCar-v0]
seed: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
frames: 200_000  # 1000 episodes of full length
variants:
  - {algo: ddqn_per}
  - {algo: svm_rfe, gate: [paper, td]}  # every reward is -1 here, so gate=paper admits every transition
