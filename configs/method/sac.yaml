extends: shared/sac
method: lightning_rl.methods.sac:SAC
about: Soft actor-critic, from pixels or a vector.
envs:
  gym: {frames: 20_000, batch_size: 64, learning_rate: 1.0e-3, temperature_lr: 1.0e-3, actor_update_interval: 1}
