# SVM-RFE's Figures 7 to 9: training return on average, and for the worst and best seeds.
version: 1
name: laptop/svm_rfe_mountaincar
env: [MountainCar-v0]
seed: [1, 2, 3]
variants:
  - {algo: ddqn_per}
  - {algo: svm_rfe, gate: [paper, td]}  # every reward is -1 here, so gate=paper admits every transition
