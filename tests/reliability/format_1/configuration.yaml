default_settings: null
behaviors:
  Ppo:
    trainer_type: ppo
    hyperparameters:
      batch_size: 16
      buffer_size: 32
      learning_rate: 0.0003
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 1
      shared_critic: false
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
      scale_rewards: true
      max_grad_norm: null
      joint_ratio: false
      target_kl: null
    network_settings:
      normalize: true
      hidden_units: 4
      num_layers: 1
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
      activation: swish
      initialization: default
      unscaled_actions: false
      initial_log_std: 0.0
      encoders: {}
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
      curiosity:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: true
          hidden_units: 4
          num_layers: 1
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
        learning_rate: 0.0003
        normalize_rewards: true
      rnd:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: true
          hidden_units: 4
          num_layers: 1
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
        learning_rate: 0.0001
        normalize_rewards: true
      gail:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: true
          hidden_units: 4
          num_layers: 1
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
        learning_rate: 0.0003
        use_actions: true
        use_vail: true
        demo_path: toy.demo
        demo_pairing: auto
      novelty:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
        learning_rate: 0.0003
        import_path: examples.reward_signal:Novelty
        options: {}
        episodic: true
    max_steps: 1000000
    time_horizon: 4
    summary_freq: 100
    checkpoint_interval: 500000
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    threaded: false
    self_play:
      save_steps: 20
      team_change: 70
      swap_steps: 15
      window: 2
      play_against_latest_model_ratio: 0.5
      initial_elo: 1200.0
    behavioral_cloning:
      demo_path: toy.demo
      steps: 0
      strength: 1.0
      samples_per_update: 0
      num_epoch: 1
      batch_size: null
      demo_pairing: auto
    frozen: false
    target_reward: null
    demo_path: null
    demo_pairing: auto
  Sac:
    trainer_type: sac
    hyperparameters:
      batch_size: 8
      buffer_size: 60
      learning_rate: 0.0003
      learning_rate_schedule: constant
      buffer_init_steps: 10
      tau: 0.005
      steps_per_update: 7.0
      reward_signal_steps_per_update: 11.0
      init_entcoef: 1.0
      save_replay_buffer: true
      uniform_warmup: false
    network_settings:
      normalize: true
      hidden_units: 4
      num_layers: 1
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
      activation: swish
      initialization: default
      unscaled_actions: false
      initial_log_std: 0.0
      encoders: {}
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
      gail:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: true
          hidden_units: 4
          num_layers: 1
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
        learning_rate: 0.0003
        use_actions: true
        use_vail: false
        demo_path: toy.demo
        demo_pairing: auto
    max_steps: 1000000
    time_horizon: 4
    summary_freq: 100
    checkpoint_interval: 500000
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    threaded: false
    self_play: null
    behavioral_cloning:
      demo_path: toy.demo
      steps: 0
      strength: 1.0
      samples_per_update: 0
      num_epoch: 1
      batch_size: null
      demo_pairing: auto
    frozen: false
    target_reward: null
    demo_path: null
    demo_pairing: auto
  Poca:
    trainer_type: poca
    hyperparameters:
      batch_size: 16
      buffer_size: 32
      learning_rate: 0.0003
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 1
      shared_critic: false
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
      scale_rewards: false
      max_grad_norm: null
      joint_ratio: false
      target_kl: null
    network_settings:
      normalize: true
      hidden_units: 4
      num_layers: 1
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
      activation: swish
      initialization: default
      unscaled_actions: false
      initial_log_std: 0.0
      encoders: {}
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
    max_steps: 1000000
    time_horizon: 4
    summary_freq: 100
    checkpoint_interval: 500000
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    threaded: false
    self_play: null
    behavioral_cloning: null
    frozen: false
    target_reward: null
    demo_path: null
    demo_pairing: auto
  Bc:
    trainer_type: bc
    hyperparameters:
      batch_size: 8
      batches_per_epoch: 2
      learning_rate: 0.0003
      learning_rate_schedule: constant
      validation_share: 0.1
    network_settings:
      normalize: true
      hidden_units: 4
      num_layers: 1
      vis_encode_type: simple
      memory:
        sequence_length: 2
        memory_size: 4
      goal_conditioning_type: hyper
      deterministic: false
      activation: swish
      initialization: default
      unscaled_actions: false
      initial_log_std: 0.0
      encoders: {}
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          initialization: default
          unscaled_actions: false
          initial_log_std: 0.0
          encoders: {}
    max_steps: 1000000
    time_horizon: 4
    summary_freq: 100
    checkpoint_interval: 500000
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    threaded: false
    self_play: null
    behavioral_cloning: null
    frozen: false
    target_reward: null
    demo_path: toy.demo
    demo_pairing: auto
env_settings:
  env_path: pettingzoo:tests.reliability.games:Toy
  env_args: []
  base_port: 5005
  num_envs: 1
  num_areas: 1
  timeout_wait: 60.0
  seed: 1
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60.0
  env_kwargs:
    arrivals:
      Ppo_0: 0
      Ppo_1: 0
      Sac_0: 0
      Poca_0: 0
      Poca_1: 0
      Bc_0: 0
    zero_sum: true
    faults:
    - - 230
      - ctrl-c
  fixed_port: false
  bind: null
  image_order: auto
  info_keys: []
  side_channels: []
  ray_address: null
  agents:
    Ppo_1:
      behavior: null
      team: 1
      group: 0
    Poca_*:
      behavior: null
      team: 0
      group: 1
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
environment_parameters:
  wind:
    curriculum:
    - name: Easy
      value:
        sampler_type: constant
        sampler_parameters:
          seed: 1
          value: 1.0
      completion_criteria:
        behavior: Sac
        measure: reward
        min_lesson_length: 3
        signal_smoothing: true
        threshold: 1.0
        require_reset: false
        statistic: null
    - name: Hard
      value:
        sampler_type: constant
        sampler_parameters:
          seed: 2
          value: 2.0
      completion_criteria:
        behavior: Sac
        measure: reward
        min_lesson_length: 3
        signal_smoothing: true
        threshold: 99.0
        require_reset: false
        statistic: null
    - name: Last
      value:
        sampler_type: constant
        sampler_parameters:
          seed: 3
          value: 3.0
      completion_criteria: null
checkpoint_settings:
  run_id: run
  initialize_from: null
  load_model: false
  resume: false
  force: false
  train_model: false
  inference: false
  results_dir: results
  resume_step: null
  autosave_seconds: 300.0
torch_settings:
  device: null
stats_writers: []
debug: false
