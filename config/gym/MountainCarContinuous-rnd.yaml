# The flag pays 100 and the engine costs fuel, so on its own PPO learns to stand still.
# RND pays for places and speeds that are new.
env_settings:
  env_path: gym:MountainCarContinuous-v0
  num_areas: 16

behaviors:
  MountainCarContinuous-v0:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 1.0e-3
      beta: 0.0
      lambd: 0.98
      num_epoch: 4
      max_grad_norm: 0.5
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
      initialization: orthogonal
    reward_signals:
      extrinsic: {strength: 0.1}
      rnd:
        normalize_rewards: true
        network_settings: {normalize: true, hidden_units: 32}
    time_horizon: 64
    max_steps: 80000
    summary_freq: 20000
