# Balance a pole for 500 steps.
env_settings:
  env_path: gym:CartPole-v1
  num_areas: 16

behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 1.0e-3
      beta: 0.0
      lambd: 0.95
      num_epoch: 10
      max_grad_norm: 0.5
      scale_rewards: true
    network_settings:
      hidden_units: 64
      activation: tanh
      initialization: orthogonal
    reward_signals:
      extrinsic: {gamma: 0.99}  # Far-sighted enough to see the cart drift off the track.
    time_horizon: 64
    max_steps: 150000
    summary_freq: 15000
