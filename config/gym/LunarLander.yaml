# Land between the flags; 200 counts as solved. Needs Box2D.
env_settings:
  env_path: gym:LunarLander-v3
  num_areas: 16

behaviors:
  LunarLander-v3:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 1.5e-3
      beta: 0.01
      lambd: 0.98
      num_epoch: 8
      max_grad_norm: 0.5
      scale_rewards: true
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
      initialization: orthogonal
    reward_signals:
      extrinsic: {gamma: 0.999}  # The prize for landing comes hundreds of steps after the approach.
    time_horizon: 64
    max_steps: 400000
    summary_freq: 20000
