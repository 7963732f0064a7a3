extends: method/ddqn_per
about: Double DQN with prioritized replay and an SVM-RFE admission filter.
settings: {gate: paper}
