extends: method/ddqn_per
about: Double DQN with uniform replay.
settings: {prioritized: false}
