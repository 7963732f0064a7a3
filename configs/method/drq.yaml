extends: shared/sac
method: lightning_rl.methods.drq:DrQ
about: SAC with random shifts.
