extends: shared/sac
method: lightning_rl.methods.svea:SVEA
about: DrQ whose critic also learns from strongly augmented images.
presets:
  paper:
    settings: {augment: conv}
