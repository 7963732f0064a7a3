method: lightning_rl.methods.dqn:DQN
about: Double DQN with prioritized replay.
env: CartPole-v1
settings:  # ours; dqn, ddqn and svm_rfe share them
  num_envs: 16
  update_every: 64
  gradient_steps: 8
  batch_size: 64
  hidden_dim: 128
  learning_rate: 2.0e-3
  n_step: 3
  tau: 1
  warmup_fraction: 0.04
  buffer_size: 50_000
  validations: 25
  validation_episodes: 20
  policy_selection: best
  episodes: 100
  precision: float32  # networks this small are no faster with bf16 or with more threads
  threads: 1
envs:
  CartPole-v1:
    <<: &classic {hidden_dim: 64, learning_rate: 8.0e-3, observation_scale: 8, gradient_steps: 4}
    frames: 50_000
    n_step: 20
    exploration_final_eps: 0.05
    max_exploration_repeat: 3
    buffer_size: 10_000
  Acrobot-v1:
    <<: *classic
    frames: 100_000
    gradient_steps: 8
    batch_size: 128
    observation_scale: 16
    n_step: 6
    exploration_final_eps: 0.01
    max_exploration_repeat: 8
    warmup_fraction: 0.02
    buffer_size: 30_000
  MountainCar-v0:
    <<: *classic
    frames: 120_000
    n_step: 6
    exploration_final_eps: 0
    max_exploration_repeat: 30
presets:
  debug:
    settings: {gate_refit_interval: 50, gate_window: 50, target_update_interval: 5, buffer_size: 200}
  sb3_zoo:  # Stable-Baselines3's tuned DQN (rl-baselines3-zoo), with the same number of updates
    settings:
      num_envs: 1
      hidden_dim: 256
      dueling: false
      n_step: 1
      normalize_observations: false
      observation_scale: 1
      max_exploration_repeat: 1
      final_lr_fraction: 1
      max_grad_norm: 10
      policy_selection: last
      validations: 0
    envs:
      # SB3 counts iterations from step 0 and completes the last one, which changes `warmup_frames` and `frames`.
      CartPole-v1:
        frames: 50_176
        warmup_frames: 768
        learning_rate: 2.3e-3
        batch_size: 64
        buffer_size: 100_000
        update_every: 256
        gradient_steps: 128
        target_update_interval: 128
        exploration_fraction: 0.16
        exploration_final_eps: 0.04
      Acrobot-v1:
        frames: 100_000
        warmup_frames: 0
        learning_rate: 6.3e-4
        batch_size: 128
        buffer_size: 50_000
        update_every: 4
        gradient_steps: 4
        target_update_interval: 250
        exploration_fraction: 0.12
        exploration_final_eps: 0.1
      MountainCar-v0:
        frames: 120_000
        warmup_frames: 992
        learning_rate: 4.0e-3
        batch_size: 128
        buffer_size: 10_000
        update_every: 16
        gradient_steps: 8
        target_update_interval: 300
        exploration_fraction: 0.2
        exploration_final_eps: 0.07
        discount: 0.98
