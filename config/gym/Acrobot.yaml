# Swing a double pendulum over the bar in as few steps as possible.
env_settings:
  env_path: gym:Acrobot-v1
  num_areas: 16

behaviors:
  Acrobot-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 1.0e-3
      beta: 0.0
      num_epoch: 10
      max_grad_norm: 0.5
      scale_rewards: true
    network_settings:
      normalize: true  # The velocities are many times larger than the sines and cosines.
      hidden_units: 64
      activation: tanh
      initialization: orthogonal
    time_horizon: 32
    max_steps: 150000
    summary_freq: 10000
