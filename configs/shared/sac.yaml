# Defaults common to the SAC-based methods of DMControl-GB.
env: cartpole_swingup
settings:  # ours, tuned for a CPU
  frames: 100_000
  warmup_fraction: 0.04
  batch_size: 32
  update_every: 1
  learning_rate: 5.0e-4
  layer_norm: true
  discount: 0.98
  n_step: 3
  tau: 0.03
  reward_scale: 0.05
  init_temperature: 0.01
  temperature_lr: 3.0e-4
envs:
  # The benchmark's action repeats; every other task has 4.
  cartpole_swingup: {action_repeat: 8, discount: 0.95}
  finger_spin: {action_repeat: 2}
presets:
  paper:  # the benchmark's code: 500k agent steps, the first 1000 with random actions
    settings:
      encoder: conv11
      batch_size: 128
      learning_rate: 1.0e-3
      layer_norm: false
      discount: 0.99
      n_step: 1
      reward_scale: 1.0
      init_temperature: 0.1
      tau: 0.01
      critic_projection_tau: 0.05  # the benchmark's encoder includes the projection
      feature_dim: 100
      hidden_dim: 1024
      temperature_lr: 1.0e-4
      num_envs: 1
      frames: 2_000_000
      warmup_fraction: 0.002
      warmup_gradient_steps: 1000
      full_warmup_updates: true
      validations: 50
      episodes: 100
    envs:
      cartpole_swingup: {frames: 4_000_000}
      finger_spin: {frames: 1_000_000}
      drawer: {frames: 1_000_000}
