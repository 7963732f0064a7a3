extends: method/issa
method: lightning_rl.methods.issa:DIL
about: ISSA's ablation, which trains the same student without a teacher.
settings:
  transfer_fraction: 0
  saturation_loss_weight: 0.1  # without an imitation loss, the actor's tanh can saturate permanently
  # Without imitation, the critic trains the encoder, which needs lower learning rates and the minimum of its twins.
  learning_rate: 1.0e-3
  encoder_lr: 3.0e-4
  min_q_weight: 1
  batch_size: 128
  student_batch_size: null
presets:
  paper:
    settings: {saturation_loss_weight: 0, batch_size: 256}
