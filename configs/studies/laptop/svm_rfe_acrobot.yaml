# SVM-RFE's Figures 5 and 6: episodes by length, and box plots of optimal actions.
version: 1
name: laptop/svm_rfe_acrobot
algo: [ddqn_per, svm_rfe]
env: [Acrobot-v1]
seed: [1, 2, 3]
