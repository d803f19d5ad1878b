# Atari as Machado et al. (2018) run it. Add a game: --env ALE/Pong-v5
env_args:
  repeat_action_probability: 0.25
  full_action_space: true
  frameskip: 5
  noop_max: 0
  use_fire_reset: false
  max_num_frames_per_episode: 18000
life_loss_ends: false
