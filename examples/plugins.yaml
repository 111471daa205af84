# Uses the encoder and the reward signal beside this file. From the repository's root:
#   kerasrl-train examples/plugins.yaml --run-id plugins
env_settings:
  env_path: gym:CartPole-v1
  num_areas: 8

behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters: {batch_size: 256, buffer_size: 1024, learning_rate: 1.0e-3, num_epoch: 6}
    network_settings:
      hidden_units: 64
      num_layers: 1
      encoders:
        vector:
          import_path: examples.encoder:FourierEncoder
          options: {frequencies: 8}
    reward_signals:
      extrinsic: {gamma: 0.98}
      novelty:
        import_path: examples.reward_signal:Novelty
        options: {bottleneck: 2}
        strength: 0.1
    max_steps: 60000
    summary_freq: 1000
