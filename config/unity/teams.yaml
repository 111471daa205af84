# Two teams of the same behavior. MA-POCA shares out each group's reward, self-play supplies the
# opponent, and a curriculum narrows the goal as training goes on.
# Give the teams different Team Ids, register each in a SimpleMultiAgentGroup, and end a match
# with a group reward of 1, 0 or -1.
#   kerasrl-train config/unity/teams.yaml --env path/to/player --num-envs 4 --no-graphics
behaviors:
  MyBehavior:                   # the Behavior Name in the agents' Behavior Parameters
    trainer_type: poca
    max_steps: 20_000_000
    time_horizon: 512
    summary_freq: 50_000
    hyperparameters:
      batch_size: 1024
      buffer_size: 16_384
      learning_rate_schedule: constant   # the opponent keeps changing, so keep learning
    network_settings:
      hidden_units: 256         # a multiple of 4
    self_play:                  # watch Self-play/ELO: the mean reward stays near 0
      save_steps: 40_000        # between snapshots of the policy
      window: 15                # snapshots kept as opponents
      swap_steps: 4000          # between changes of opponent
      team_change: 160_000      # between changes of the learning team
      play_against_latest_model_ratio: 0.5

# The game reads these with Academy.Instance.EnvironmentParameters.GetWithDefault.
environment_parameters:
  ball_mass:
    sampler_type: uniform
    sampler_parameters: {min_value: 0.8, max_value: 1.2}
  goal_width:
    curriculum:
      - name: Wide
        value: 12
        completion_criteria:
          behavior: MyBehavior
          measure: progress     # the share of max_steps
          threshold: 0.1
      - name: Narrower
        value: 8
        completion_criteria:
          behavior: MyBehavior
          measure: elo
          threshold: 1400
          min_lesson_length: 200
      - name: Regulation
        value: 5
