extends: shared/sac
method: lightning_rl.methods.pad:PAD
about: SAC on crops that adapts at test time through inverse dynamics.
settings:
  image_size: 92  # ours: 84 px crops then have the offset range of DrQ's shifts
  crop: 0.913
  frames: 150_000
presets:
  paper:
    settings: {image_size: 100, crop: 0.84}
  debug:
    settings: {adaptation_batch_size: 4}
