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
