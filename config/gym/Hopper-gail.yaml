# Learn to hop from a recording, by GAIL alone: no extrinsic reward, and no cloning.
#   kerasrl demo record results/hopper --env gym:Hopper-v4 --output hopper.demo --episodes 10
env_settings:
  env_path: gym:Hopper-v4
  num_areas: 16

behaviors:
  Hopper-v4:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 1.0e-3
      beta: 0.0
      beta_schedule: constant
      epsilon_schedule: constant
      num_epoch: 8
      max_grad_norm: 0.5
      joint_ratio: true
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
      initialization: orthogonal
      unscaled_actions: true
      initial_log_std: -0.7
    reward_signals:
      gail:
        demo_path: hopper.demo
        strength: 0.05
        use_actions: true
        learning_rate: 1.0e-3
        network_settings: {normalize: true, hidden_units: 64}
    time_horizon: 64
    max_steps: 600000
    summary_freq: 50000
    checkpoint_interval: 600000
