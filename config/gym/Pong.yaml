# Atari Pong from pixels, sized for a CPU. Needs the package ale-py.
env_settings:
  env_path: gym:ale_py:ALE/Pong-v5
  # ALE's vector environment also skips, greys, shrinks and stacks the frames, in C++.
  vectorized: true
  num_areas: 16
  env_kwargs:
    repeat_action_probability: 0.0  # As in PongNoFrameskip-v4, which most published scores use.
    img_height: 64
    img_width: 64

behaviors:
  ALE/Pong-v5:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 7.0e-4
      beta: 0.01
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 4
      max_grad_norm: 0.5
      shared_critic: true
    network_settings:
      vis_encode_type: simple
      hidden_units: 256
      num_layers: 1
      activation: relu
      initialization: orthogonal
    reward_signals:
      extrinsic: {gamma: 0.98}  # A point is decided within some 50 steps.
    time_horizon: 128
    max_steps: 3000000
    summary_freq: 50000
    checkpoint_interval: 500000
