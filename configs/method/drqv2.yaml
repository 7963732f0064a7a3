method: lightning_rl.methods.drqv2:DrQV2
about: Deterministic actor-critic with random shifts, from pixels or a vector.
env: cartpole_swingup
settings:  # ours, tuned for a CPU
  frames: 128_000
  warmup_fraction: 0.03125  # 4000 frames
  stddev_decay_fraction: 0.390625  # 50k frames
  batch_size: 32
  update_every: 1
  discount: 0.98
  tau: 0.02
  learning_rate: 5.0e-4
  reward_scale: 0.05
  n_step: 3
envs:
  gym: {frames: 20_000, batch_size: 64, learning_rate: 1.0e-3}
  cartpole_swingup: {action_repeat: 8, discount: 0.95}
  walker_walk: &walker {n_step: 1}  # the authors'
  walker_stand: *walker
  walker_run: *walker
presets:
  paper:  # the authors' code; the noise decays over 100k agent steps
    settings:
      encoder: conv4
      hidden_dim: 1024
      layer_norm: false
      learning_rate: 1.0e-4
      batch_size: 256
      discount: 0.99
      tau: 0.01
      reward_scale: 1.0
      update_every: 2
      action_repeat: 2
      num_envs: 1
      frames: 1_100_000
      warmup_frames: 4000
      stddev_decay_fraction: 0.1818
    envs:
      walker_walk: {batch_size: 512}
      walker_stand: {batch_size: 512}
      walker_run: {batch_size: 512, frames: 3_100_000, stddev_decay_fraction: 0.3226}  # over 500k agent steps
      cheetah_run: {frames: 3_100_000, stddev_decay_fraction: 0.3226}
