"""Trains short seeded runs, and writes the digests of their last checkpoints: PLAYER RUN..."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import kerasrl

from ..processes import free_ports

DIGESTS = "digests.json"

_SMALL = {"hidden_units": 16, "num_layers": 2, "normalize": True}
_MEMORY = _SMALL | {"memory": {"memory_size": 16, "sequence_length": 4}}
_PPO = {
    "trainer_type": "ppo",
    "hyperparameters": {"batch_size": 64, "buffer_size": 256, "num_epoch": 2},
    "network_settings": _SMALL,
    "time_horizon": 16,
    "max_steps": 1400,
}
_SAC = _PPO | {
    "trainer_type": "sac",
    # The replay fills and overwrites its oldest steps.
    "hyperparameters": {
        "batch_size": 32,
        "buffer_size": 800,
        "buffer_init_steps": 200,
        "steps_per_update": 8,
    },
}
_SELF_PLAY = {"save_steps": 200, "swap_steps": 100, "team_change": 600, "window": 3}
_GAIL = {"demo_path": "Trek.demo", "use_actions": True, "network_settings": _SMALL}

CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "ppo": ("Balance", _PPO),
    "ppo-memory": ("Recall", _PPO | {"network_settings": _MEMORY}),
    "ppo-camera": ("Grid", _PPO | {"max_steps": 900}),
    "ppo-self-play": ("Duel", _PPO | {"self_play": _SELF_PLAY}),
    "ppo-gail": ("Trek", _PPO | {"reward_signals": {"extrinsic": {}, "gail": _GAIL}}),
    "poca": ("Rescue", _PPO | {"trainer_type": "poca"}),
    "sac": ("Balance", _SAC),
    "sac-memory": ("Recall", _SAC | {"network_settings": _MEMORY}),
}
"""Each run's game of the stand-in player, and its settings."""


def train(name: str, player: str) -> dict[str, str]:
    """Returns the digest of each array in the run's last checkpoint."""
    game, behavior = CASES[name]
    if "gail" in behavior.get("reward_signals", {}):
        recording = ["--record", f"{game}.demo", "--episodes", "5"]
        subprocess.run([player, "--game", game, *recording], check=True)
    env = {"env_path": player, "env_args": ["--game", game], "base_port": free_ports(1)}
    run = kerasrl.train({"behaviors": {game: behavior}, "env_settings": env}, run_id=name, seed=1)

    import tensorflow as tf  # After kerasrl, which sets it up as for any user.

    checkpoint = run.path / game / f"{game}-{run.behaviors[game].step}"
    reader = tf.train.load_checkpoint(str(checkpoint / "variables"))
    return {
        key.replace(".S", "/").partition("/.ATTRIBUTES")[0]: _digest(reader.get_tensor(key))
        for key in sorted(reader.get_variable_to_shape_map())
        if "OBJECT_GRAPH" not in key
    }


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()[:16]


if __name__ == "__main__":
    digests = {name: train(name, sys.argv[1]) for name in sys.argv[2:]}
    Path(DIGESTS).write_text(json.dumps(digests), encoding="utf-8")
