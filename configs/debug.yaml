# preset=debug: runs every phase, a checkpoint and an evaluation in seconds. It is too short to learn.
settings:
  frames: 480
  warmup_frames: 64
  action_repeat: 2
  num_envs: 2
  episode_frames: 40
  batch_size: 8
  update_every: 8
  gradient_steps: 1
  hidden_dim: 32
  validations: 2
  validation_episodes: 1
  episodes: 2
