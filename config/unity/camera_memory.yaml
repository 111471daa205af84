# PPO for an agent that sees through a camera and must remember what has left its view.
# Do not pass --no-graphics: the camera would see nothing.
#   kerasrl-train config/unity/camera_memory.yaml --env path/to/player --num-envs 4
behaviors:
  MyBehavior:                   # the Behavior Name in the agent's Behavior Parameters
    trainer_type: ppo
    max_steps: 5_000_000
    time_horizon: 128           # a multiple of sequence_length wastes the least on padding
    summary_freq: 20_000
    hyperparameters:
      batch_size: 512           # 16 sequences
      buffer_size: 8192
      learning_rate: 2.5e-4
      beta: 1.0e-2
      shared_critic: true       # one image encoder for actor and critic halves the work
    network_settings:
      vis_encode_type: simple   # images of 20 x 20 or more; match3 goes down to 5 x 5
      hidden_units: 256
      num_layers: 1
      memory:
        sequence_length: 32     # the decisions between seeing a thing and needing it
        memory_size: 128
    reward_signals:
      extrinsic:
        gamma: 0.99
