# Run as fast as possible. Needs MuJoCo.
env_settings:
  env_path: gym:HalfCheetah-v4
  num_areas: 8

behaviors:
  HalfCheetah-v4:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 6.0e-4
      beta: 0.0
      beta_schedule: constant
      epsilon_schedule: constant  # Only the learning rate decays.
      num_epoch: 10
      lambd: 0.92
      scale_rewards: true
      max_grad_norm: 0.5
      joint_ratio: true
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
      initialization: orthogonal
      unscaled_actions: true
      initial_log_std: -1.0  # A deviation of 0.37, for actions from -1 to 1.
    reward_signals:
      extrinsic: {gamma: 0.98}  # Speed pays at once, and there is no fall to foresee.
    time_horizon: 64
    max_steps: 1000000
    summary_freq: 50000
