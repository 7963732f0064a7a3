extends: method/ddqn
about: Deep Q-learning.
settings: {double: false}
