# PPO helped by your own play, for a reward so rare that random actions never find it.
# Record some episodes with a Demonstration Recorder, and check them with `kerasrl demo info`.
#   kerasrl-train config/unity/imitation.yaml --run-id guided
behaviors:
  MyBehavior:                   # the Behavior Name in the agent's Behavior Parameters
    trainer_type: ppo
    max_steps: 2_000_000
    time_horizon: 128
    summary_freq: 10_000
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
    network_settings:
      normalize: true
      hidden_units: 256
    behavioral_cloning:         # copies the recorded actions, for a fast start
      demo_path: &demos Assets/Demonstrations   # a .demo file, or a folder of them
      strength: 0.5
      steps: 200_000            # fades out by then, so that the agent can surpass you
    reward_signals:
      extrinsic:
        gamma: 0.99
      gail:                     # rewards being where you were
        demo_path: *demos
        strength: 0.05          # keep it small: it also rewards dragging an episode out
        use_actions: false      # true asks for your actions too
