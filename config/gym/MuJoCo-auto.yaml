# One configuration for Hopper, Walker2d and HalfCheetah. Needs MuJoCo.
#   kerasrl-train config/gym/MuJoCo-auto.yaml --env gym:Hopper-v4
env_settings:
  num_areas: 1

default_settings:
  trainer_type: auto
  hyperparameters:
    # It spends more on each step than the defaults do, to learn the most from few.
    steps_per_update: 2
    critics: 2
    critic_units: 256
    # With less random play, HalfCheetah settles on a poor gait.
    buffer_init_steps: 5000
    uniform_warmup: true
  max_steps: 100000
  summary_freq: 5000
