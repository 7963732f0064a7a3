method: lightning_rl.methods.issa:ISSA
about: A teacher with the privileged state trains a pixel student, which is then fine-tuned by RL.
env: cartpole_swingup
settings:
  frames: 300_000  # the paper's
  warmup_fraction: 0.0133  # DrQ-v2's
  # The others are ours, tuned for a CPU.
  action_repeat: 4
  num_envs: 8
  overlap_collection: true
  update_every: 8
  gradient_steps: 3
  buffer_size: 60_000
  discount: 0.97
  n_step: 2
  stddev_decay_fraction: 0.33
  final_stddev: 0.2
  final_lr_scale: 0.02
  teacher_learner: soap
  # The student
  encoder: resnet18_layer1
  num_cached_views: 1
  student_batch_size: 64
  feature_dim: 0
  learning_rate: 2.0e-3
  encoder_lr: 2.0e-3
  tau: 0.05
  min_q_weight: 0
  # The finetune phase
  finetune_gradient_steps: 1
  finetune_lr_scale: 0.1
  reference_kl_weight: 1
envs:
  cartpole_swingup: {action_repeat: 8, gradient_steps: 4, finetune_gradient_steps: 2}
  walker_walk: &walker {n_step: 1}
  walker_stand: *walker
  walker_run: *walker
  finger_spin:  # its pushes need precise timing, which the other tasks' noise prevents
    action_repeat: 2
    gradient_steps: 2
    discount: 0.9
    n_step: 1
    initial_stddev: 0.6
    final_stddev: 0.1
    teacher_state_noise_std: 0.03
  # With less noise or a higher discount, a teacher often touches the handle without pulling it.
  drawer: {action_repeat: 4, discount: 0.9, n_step: 3, initial_stddev: 1.5, final_stddev: 0.5, short_episode_frames: null}
presets:
  paper:  # the published method, with DrQ-v2's values for settings that the paper omits
    settings:
      action_repeat: 3  # 50k + 50k agent steps
      teacher_learner: adam
      teacher_state_noise_std: 0.1  # unused, but part of a sweep's key, so no task may change it
      encoder: resnet18
      encoder_output_dim: 512
      num_cached_views: 0
      augment: shift
      teacher_feature_scale: 1
      feature_dim: 50
      hidden_dim: 1024
      layer_norm: false
      learning_rate: 1.0e-4
      encoder_lr: 1.0e-4
      anneal_lr: false
      final_lr_scale: 0.1
      finetune_lr_scale: 0.5
      discount: 0.99
      n_step: 3
      tau: 0.01
      min_q_weight: 1
      student_batch_size: null
      buffer_size: 1_000_000
      short_episode_frames: null
      initial_stddev: 1
      stddev_decay_fraction: 1
      final_stddev: 0.1
      finetune_gradient_steps: null
      student_action_probability: 0
      reference_kl_weight: 0
      update_every: 1
      gradient_steps: 1
      num_envs: 1
      overlap_collection: false
    envs: {walker_walk: *walker, walker_stand: *walker, walker_run: *walker}
  debug:
    settings: {finetune_gradient_steps: null, teacher_hidden_dim: 32}
