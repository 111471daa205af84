# Fetch the key, open the door and reach the goal, seeing 7 x 7 cells. Needs the package minigrid.
env_settings:
  env_path: gym:minigrid:MiniGrid-DoorKey-5x5-v0
  num_areas: 16
  wrappers:
    - minigrid.wrappers:ImgObsWrapper  # Leaves out the mission, which is text and never changes.

behaviors:
  MiniGrid-DoorKey-5x5-v0:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 1.0e-3
      beta: 0.01
      lambd: 0.95
      num_epoch: 4
      max_grad_norm: 0.5
      shared_critic: true
    network_settings:
      vis_encode_type: grid
      hidden_units: 64
      num_layers: 1
      activation: tanh
      initialization: orthogonal
    reward_signals:
      extrinsic: {gamma: 0.99}
    time_horizon: 128
    max_steps: 100000
    summary_freq: 10000
