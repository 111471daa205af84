# The tasks of `benchmark.py learn`, by group. `Task`, in tasks.py, explains the keys.

# Other people's tasks, with eight copies. They need the extras box2d, mujoco and pettingzoo, and
# the packages minigrid, minatar, popgym, dm-control and shimmy.
outside:
  LunarLander: {env: "gym:LunarLander-v3", steps: 60000, target: 200, episodes: 30}
  DoorKey:
    env: gym:benchmarking.programs.outside:grid
    set: {env_kwargs.task: DoorKey-6x6}
    steps: 60000
    target: 0.9
    episodes: 30
  cartpole-sparse:
    env: gym:benchmarking.programs.outside:control
    set: {env_kwargs.task: cartpole-swingup_sparse}
    steps: 50000
    target: 700
  RepeatPrevious:
    env: gym:benchmarking.programs.outside:remember
    set:
      env_kwargs.task: RepeatPreviousEasy
      network_settings.memory: {sequence_length: 64, memory_size: 128}
    steps: 30000
    target: 0.9
    episodes: 30
  MountainCar: {env: "gym:MountainCar-v0", steps: 40000, target: -130, episodes: 30}
  breakout:
    env: gym:benchmarking.programs.outside:minatar
    set: {env_kwargs.game: breakout}
    steps: 100000
    target: 14
    episodes: 50
  simple_spread:
    env: pettingzoo:mpe2.simple_spread_v4
    steps: 90000
    target: -21
    window: 600
    episodes: 900
  BipedalWalker: {env: "gym:BipedalWalker-v3", steps: 100000, target: 280}
  walker-walk:
    env: gym:benchmarking.programs.outside:control
    set: {env_kwargs.task: walker-walk}
    steps: 50000
    target: 900
  cheetah-run:
    env: gym:benchmarking.programs.outside:control
    set: {env_kwargs.task: cheetah-run}
    steps: 50000
    target: 550
  Ant: {env: "gym:Ant-v4", steps: 100000, target: 2000}

# Outside tasks on which no default of auto was chosen.
unseen:
  Acrobot: {env: "gym:Acrobot-v1", steps: 30000, target: -100, episodes: 30}
  finger-spin:
    env: gym:benchmarking.programs.outside:control
    set: {env_kwargs.task: finger-spin}
    steps: 40000
    target: 800

# The stand-in player's games of the kinds that people build.
typical:
  Seek: {game: Seek, steps: 22000, target: 0.8, window: 100, episodes: 200}
  Kart: {game: Kart, steps: 22000, target: 100, episodes: 20}
  Forage: {game: Forage, steps: 22000, target: 11, episodes: 30}
  Flap: {game: Flap, steps: 22000, target: 15, episodes: 30}
  # These two targets lie four fifths of the way from random play to the scripted expert.
  Escape: {game: Escape, steps: 24000, target: 2.15, window: 100, episodes: 100}
  Drone: {game: Drone, steps: 24000, target: 170, episodes: 30}

# Cameras, memory, lessons, teams and self-play, from the configurations that people would copy.
harder:
  Grid:
    game: Grid
    config: tests/player/configs/Grid.yaml
    steps: 15000
    target: 0.95
    goal: 0.8
    window: 100
    episodes: 300
  Pillars: {env: "gym:benchmarking.programs.pillars:Pillars", steps: 20000, target: 0.8, episodes: 100}
  Rescue:
    game: Rescue
    config: tests/player/configs/Rescue.yaml
    steps: 30000
    target: 0.9
    goal: 0.8
    window: 100
    episodes: 200
  tictactoe:  # The score is the percentage of games not lost to random play.
    config: config/pettingzoo/tictactoe.yaml
    scorer: benchmarking.programs.tictactoe
    steps: 40000
    target: 98
    goal: null
    episodes: 2000
  Corridor:
    game: Corridor
    config: tests/player/configs/Corridor.yaml
    steps: 120000
    target: 0.8
    window: 100
    episodes: 150
  Ledges-cracks:
    game: Ledges
    config: tests/player/configs/Ledges-cracks.yaml
    steps: 200000
    target: 0.8
    last_lesson: 4.5
    window: 100
    episodes: 100
  Football:  # The model plays against a script.
    game: Football
    config: tests/player/configs/Football.yaml
    steps: 400000
    target: 0
    goal: null
    episodes: 60

# Whether a long run holds what it has learned.
long:
  Kart-long: {game: Kart, steps: 500000, target: 100, episodes: 20}
  LunarLander-long: {env: "gym:LunarLander-v3", steps: 500000, target: 200, episodes: 30}

# More of the player's games, and other numbers of agents.
more:
  Kart-1: {game: Kart, game_args: [--areas, 1], steps: 16000, target: 100, episodes: 20}
  Kart-128: {game: Kart, game_args: [--areas, 128], steps: 50000, target: 100, episodes: 20}
  Push: &push {game: Push, steps: 200000, target: 4, window: 100, episodes: 100}
  Push-demos: {<<: *push, steps: 30000, demos: 5, set: {behavioral_cloning.demo_path: Push.demo}}
  Fetch: {game: Fetch, steps: 50000, target: 0.95, window: 100, episodes: 100}
  Balance: {game: Balance, config: tests/player/configs/Balance.yaml, steps: 20000, target: 90}
  Recall: &short
    game: Recall
    config: tests/player/configs/Recall.yaml
    steps: 20000
    target: 0.8
    window: 100
    episodes: 500
  Pick: {<<: *short, game: Pick, config: tests/player/configs/Pick.yaml}
  Duel: {<<: *short, game: Duel, config: tests/player/configs/Duel.yaml, target: 0.67, goal: null}
  Trek-gail: {<<: *short, game: Trek, config: tests/player/configs/Trek-gail.yaml, demos: 20}
  Trek-cloning: {<<: *short, game: Trek, config: tests/player/configs/Trek-bc.yaml, demos: 20}
  Trek-curriculum:
    <<: *short
    game: Trek
    config: tests/player/configs/Trek-curriculum.yaml
    steps: 40000
    last_lesson: 16

# The shipped configurations of PPO and SAC, for docs/dev/figures.md.
gym:
  CartPole-ppo: &shipped
    config: config/gym/CartPole.yaml
    steps: 150000
    trainer: config
    sample: false
    episodes: 50
  Acrobot-ppo: {<<: *shipped, config: config/gym/Acrobot.yaml}
  LunarLander-ppo: {<<: *shipped, config: config/gym/LunarLander.yaml, steps: 400000}
  # Its return depends mostly on the random starting angle.
  Pendulum-sac: {<<: *shipped, config: config/gym/Pendulum.yaml, steps: 20000, episodes: 750}
  Hopper-ppo: {<<: *shipped, config: config/gym/Hopper.yaml, steps: 1000000}
  Walker2d-ppo: {<<: *shipped, config: config/gym/Walker2d.yaml, steps: 1000000}
  HalfCheetah-ppo: {<<: *shipped, config: config/gym/HalfCheetah.yaml, steps: 1000000}
  HalfCheetah-sac: {<<: *shipped, config: config/gym/HalfCheetah-sac.yaml, steps: 100000}

# Scenes that have grown from Balance. Give a run of its configuration, by its whole path, as
# `--set init_path=RUN`. The first three score what is kept of it before any update.
grown:
  MoreReadings: &grown
    game: MoreReadings
    game_args: [--behavior, Balance]
    config: tests/player/configs/Balance.yaml
    trainer: config
    steps: 1
    episodes: 20
  MoreSensors: {<<: *grown, game: MoreSensors}
  MoreActions: {<<: *grown, game: MoreActions}
  Target: {<<: *grown, game: Target, steps: 300000, goal: 75, set: {target_reward: 77}}
