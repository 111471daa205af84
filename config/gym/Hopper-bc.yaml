# Clone a hopper from a recording. No environment is needed:
#   kerasrl demo record results/hopper --env gym:Hopper-v4 --output hopper.demo --episodes 10
behaviors:
  Hopper-v4:
    trainer_type: bc
    demo_path: hopper.demo
    hyperparameters:
      batch_size: 256
      learning_rate: 2.0e-3
      learning_rate_schedule: linear
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
      initialization: orthogonal
      unscaled_actions: true
    max_steps: 2560000
    checkpoint_interval: 2560000
    summary_freq: 256000
