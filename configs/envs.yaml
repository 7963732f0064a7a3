# Defaults for each environment family. Each method's config overrides them.
envs:
  dmc: {action_repeat: 4, modes: [train, color_hard]}
  drawer:
    action_repeat: 2  # DrawerWorld's
    modes: [train, black, blanket, fabric, metal, marble, wood]
    validation_episodes: 5
  metaworld:
    action_repeat: 2  # as in DrM and TD-MPC2
    modes: [train, marble]
    validation_episodes: 5
  gym: {validation_episodes: 10}
