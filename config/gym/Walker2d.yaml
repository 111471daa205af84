# Walk on two legs. Hopper.yaml with more frequent updates and less noise. Needs MuJoCo.
env_settings:
  env_path: gym:Walker2d-v4
  num_areas: 8

behaviors:
  Walker2d-v4:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 5.0e-4
      beta: 0.0
      beta_schedule: constant
      epsilon_schedule: constant  # Only the learning rate decays.
      num_epoch: 10
      scale_rewards: true
      max_grad_norm: 0.5
      joint_ratio: true
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
      initialization: orthogonal
      unscaled_actions: true
      initial_log_std: -0.75
    time_horizon: 64
    max_steps: 1000000
    summary_freq: 25000
