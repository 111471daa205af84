# auto needs no tuning. docs/choosing-a-trainer.md says where it wins, and how to add memory.
#   kerasrl-train config/unity/auto.yaml --run-id first      (then press Play in the Editor)
behaviors:
  MyBehavior:                   # the Behavior Name in the agent's Behavior Parameters
    trainer_type: auto
    max_steps: 200_000          # decisions, summed over all agents
    stop_on_plateau: false      # true ends the run once the score has stopped rising
