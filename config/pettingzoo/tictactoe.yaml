# One policy learns both seats of tic-tac-toe against its past selves.
env_settings:
  env_path: pettingzoo:tictactoe_v3
  num_areas: 64
  agents:
    player_1: {behavior: TicTacToe, team: 0}
    player_2: {behavior: TicTacToe, team: 1}

behaviors:
  TicTacToe:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 3.0e-3
      beta: 0.1
      lambd: 0.8
      num_epoch: 4
    network_settings:
      hidden_units: 128
      activation: relu
    self_play:
      save_steps: 4000
      team_change: 4000
      swap_steps: 300
      window: 30  # Keeps the early, careless selves, whose mistakes lead to unusual boards.
      play_against_latest_model_ratio: 0.2
    max_steps: 120000
    summary_freq: 10000
