extends: shared/sac
method: lightning_rl.methods.soda:SODA
about: SAC on crops, with an encoder trained for invariance to strong augmentation.
settings:
  image_size: 92  # ours: 84 px crops then have the offset range of DrQ's shifts
  crop: 0.913
  frames: 160_000
  warmup_fraction: 0.025
  auxiliary_lr: 3.0e-4  # the benchmark's script
  auxiliary_batch_size: 32  # ours
presets:
  paper:
    settings: {image_size: 100, crop: 0.84, auxiliary_batch_size: 256}
  debug:
    settings: {auxiliary_batch_size: 8}
