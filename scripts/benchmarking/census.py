"""Seven public ML-Agents projects, each reduced to what sets its speed: shapes, pace and settings.

The facts are from the `timers.json`, `configuration.yaml` and model that each one committed. A run
is two updates long. GAIL is left out, and Boxer's `team_change` of 0 is raised.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Project(NamedTuple):
    """All seven have discrete actions.

    Attributes:
        source: Its repository on GitHub.
        sensors: Shapes. An image's is (height, width, channels).
        tick_ms: The game's own time for an exchange. The stand-in sleeps for it.
        behavior: Its settings, where they are not the defaults.
    """

    source: str
    sensors: tuple[tuple[int, ...], ...]
    branches: tuple[int, ...]
    agents: int
    tick_ms: float
    behavior: Mapping[str, Any]
    teams: int = 1
    group_size: int = 1


def _behavior(
    *,
    batch: int,
    buffer: int = 10_240,
    epochs: int = 3,
    units: int = 128,
    horizon: int = 64,
    steps: int = 24_576,
    normalize: bool = False,
    memory: bool = False,
    curiosity: float = 0.0,
    **other: Any,
) -> dict[str, Any]:
    network: dict[str, Any] = {"normalize": normalize, "hidden_units": units, "num_layers": 2}
    if memory:
        network["memory"] = {"sequence_length": 64, "memory_size": 256}
    signals: dict[str, Any] = {"extrinsic": {"strength": 1.0}}
    if curiosity:
        layers = {"hidden_units": units, "num_layers": 2}
        signals["curiosity"] = {"strength": curiosity, "network_settings": layers}
    return {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": batch, "buffer_size": buffer, "num_epoch": epochs},
        "network_settings": network,
        "reward_signals": signals,
        "time_horizon": horizon,
        "max_steps": steps,
        "summary_freq": 10_000,
        **other,
    }


_SELF_PLAY = {"save_steps": 50_000, "swap_steps": 2000, "team_change": 200_000, "window": 10}

PROJECTS = {
    "Boxer": Project(
        "Antoine-Cappe/BoxingGame_Projet",
        sensors=((16,),),
        branches=(3,) * 7,
        agents=16,
        teams=2,
        tick_ms=8.9,
        behavior=_behavior(
            batch=2048,
            buffer=8192,
            units=256,
            horizon=300,
            steps=20_000,
            normalize=True,
            self_play={
                "save_steps": 20_000,
                "swap_steps": 5000,
                "team_change": 100_000,
                "window": 10,
            },
        ),
    ),
    "Driver": Project(
        "DSjet/Self_Drive_Car-MLAgents",
        sensors=((144,), (1,)),
        branches=(3, 3),
        agents=1,
        tick_ms=1.7,
        behavior=_behavior(batch=256),
    ),
    "Maze": Project(
        "Baumx1234/Pac-Brain",
        sensors=((734,),),
        branches=(4,),
        agents=1,
        tick_ms=1.5,
        behavior=_behavior(batch=512, memory=True, curiosity=0.02),
    ),
    "Shooter": Project(
        "DanielHrdez/FPSBot",
        sensors=((20, 20, 3), (164,), (3,)),
        branches=(2, 3, 3),
        agents=12,
        teams=2,
        tick_ms=18.4,
        behavior=_behavior(
            batch=64, epochs=10, horizon=1000, normalize=True, curiosity=0.1, self_play=_SELF_PLAY
        ),
    ),
    "Sniper": Project(
        "CrpShepard/ppo_fps",
        sensors=((61,),),
        branches=(200, 200, 3, 2, 2, 5),
        agents=16,
        tick_ms=12.3,
        behavior=_behavior(batch=1024, buffer=20_480, units=256, steps=49_152, curiosity=0.02),
    ),
    "Soccer": Project(
        "Awesommesh/SoccerPPO",
        sensors=((264,), (72,)),
        branches=(3, 3, 3),
        agents=44,
        teams=2,
        group_size=2,
        tick_ms=12.7,
        behavior=_behavior(
            batch=2048,
            buffer=20_480,
            units=512,
            horizon=1000,
            steps=49_152,
            memory=True,
            trainer_type="poca",
            self_play=_SELF_PLAY,
        ),
    ),
    "Walker": Project(
        "YeungKaiYin/ML-Agents-Imitation-Learning",
        sensors=((4,),),
        branches=(3, 3, 2),
        agents=9,
        tick_ms=2.5,
        behavior=_behavior(batch=1024),
    ),
}
