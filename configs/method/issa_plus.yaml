method: lightning_rl.methods.issa_plus:ISSAPlus
about: A teacher learns from the state and is distilled into a small student under scene randomization.
env: cartpole_swingup
settings:  # ours
  frames: 300_000
  warmup_fraction: 0.01
  num_envs: 8
  overlap_collection: true
  action_repeat: 2
  buffer_size: 80_000  # 2.3 GB of images and masks
  feature_dim: 0
  # The teacher
  teacher_learner: soap
  batch_size: 256
  update_every: 8
  gradient_steps: 2
  discount: 0.98
  n_step: 3
  tau: 0.02
  min_q_weight: 0.0
  final_stddev: 0.2
  stddev_decay_fraction: 0.4
envs:
  walker_walk:
    <<: &tuned_teacher  # the teacher with which the seven tasks of the two benchmarks were tuned
      teacher_learner: adam
      buffer_size: 1_000_000
      batch_size: 128
      gradient_steps: 4
      reward_scale: 0.05
      teacher_state_noise_std: 0.05
      initial_stddev: 0.6
      stddev_decay_fraction: 0.5
    frames: 200_000
    teacher_fraction: 0.76
  walker_stand: {<<: *tuned_teacher, frames: 200_000, teacher_fraction: 0.8}
  cartpole_swingup: {<<: *tuned_teacher, frames: 224_000, teacher_fraction: 0.5, action_repeat: 4, discount: 0.99}
  ball_in_cup_catch: {<<: *tuned_teacher, frames: 160_000, teacher_fraction: 0.73}
  finger_spin: {<<: *tuned_teacher, frames: 160_000, teacher_fraction: 0.85, action_repeat: 1, n_step: 2, discount: 0.95}
  drawer_open:
    <<: *tuned_teacher
    frames: 150_000
    teacher_fraction: 0.68
    action_repeat: 4
    # With the other tasks' noise and discount, the teacher often converges to touching the handle without pulling it.
    initial_stddev: 1.5
    final_stddev: 0.5
    stddev_decay_fraction: 1
    discount: 0.9
  drawer_close: {<<: *tuned_teacher, frames: 60_000, teacher_fraction: 0.6}
  metaworld:
    teacher: scripted
    frames: 40_000
    student_update_every: 3
    warmup_fraction: 0.03
    frame_stack: 1  # the scripted policies read no velocity
    state_target_indices: [39, 40, 41, 42, 43, 44]  # the offsets from the hand to the object and to the goal
    student_episode_frames: 160
    frames_after_success: 8
    foreground_color_scale: 0.25  # objects and markers of three pixels are identified by their color
    validations: 2
    max_teacher_fraction: 0.9  # teacher=learned has 400k frames
  # The tasks whose scripted policies can take over 100 frames
  metaworld_bin_picking: &long_episode_task {frames: 64_000, student_episode_frames: 300, short_episode_frames: null}
  metaworld_box_close: *long_episode_task
  metaworld_dial_turn: *long_episode_task
  metaworld_disassemble: *long_episode_task
  metaworld_handle_pull_side: *long_episode_task
  metaworld_peg_unplug_side: *long_episode_task
  metaworld_pick_out_of_hole: *long_episode_task
  metaworld_push_back: *long_episode_task
  metaworld_soccer: *long_episode_task
  metaworld_stick_pull: *long_episode_task
presets:
  dmcgb2:  # for a rotated camera, and for new colors in front of a new background
    settings:
      encoder: rectifying
      student_update_every: 1  # its augmentation is stronger, and more updates need no more rendering
    envs:
      dmc: {modes: [train, color_hard, video_synthetic, rotate_hard]}
  debug:
    settings: {student_batch_size: 8, student_update_every: 8, teacher_fraction: 0.3, finetune_fraction: 0.3}
