# SAC on one rank, as the baseline for two ranks. Without a `version`, this file is also valid for `train --config`.
name: laptop/ranks
algo: sac
env: cheetah_run
observation: state
seed: [1, 2, 3]
frames: 60_000
batch_size: 128
hidden_dim: 128
update_every: 2
actor_update_interval: 1
learning_rate: 2.0e-3
temperature_lr: 2.0e-3
reward_scale: 0.25
standardize_observations: true
validations: 0
modes: [train]
accelerator: cpu
precision: float32
threads: 1
save_video: false
log_model: false
