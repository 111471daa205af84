# SAC learns from each step many times. For a slow game, try auto.yaml first: it needs no tuning.
#   kerasrl-train config/unity/sac.yaml --env path/to/player --no-graphics
behaviors:
  MyBehavior:                   # the Behavior Name in the agent's Behavior Parameters
    trainer_type: sac
    max_steps: 300_000
    summary_freq: 5000
    checkpoint_interval: 50_000
    hyperparameters:
      batch_size: 256
      buffer_size: 300_000      # the replay: this one forgets nothing
      buffer_init_steps: 5000   # play this long before the first update
      uniform_warmup: true      # and do so with uniformly random actions
      steps_per_update: 8       # about the number of agents; fewer learns more from each step
      learning_rate: 3.0e-4
      init_entcoef: 0.2         # exploration at the start; about 0.05 suits discrete actions
      save_replay_buffer: true  # so that --resume need not collect it again
    network_settings:
      normalize: true
      hidden_units: 256
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
