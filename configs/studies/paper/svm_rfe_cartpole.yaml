# SVM-RFE's Figures 3 and 4: the best test return, on average and for the worst seed.
version: 1
name: paper/svm_rfe_cartpole
algo: [ddqn_per, svm_rfe]
env: [CartPole-v1]
seed: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
validations: 100
