# Three agents cover three landmarks without colliding.
env_settings:
  env_path: pettingzoo:mpe2.simple_spread_v4
  num_areas: 16
  agents:
    "agent_*": {behavior: Spread, group: 1}

behaviors:
  Spread:
    trainer_type: poca
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 2.0e-3
      beta: 0.005
      lambd: 0.8
      num_epoch: 4
      max_grad_norm: 0.5
      scale_rewards: true
    network_settings:
      hidden_units: 64
      normalize: true
    reward_signals:
      extrinsic: {gamma: 0.9}
    time_horizon: 25
    max_steps: 100000
    summary_freq: 10000
