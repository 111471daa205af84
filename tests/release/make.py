"""Writes the stored files in `project/`. README.md says how to run it."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import yaml
from answers import RUNS, act, camera_memory

import kerasrl

HERE = Path(__file__).resolve().parent
STEPS = 12


def behavior(**changes):
    return {
        "trainer_type": "ppo",
        "hyperparameters": {
            "batch_size": 16,
            "buffer_size": 32,
            "learning_rate": 0.001,
            "shared_critic": True,
        },
        "network_settings": {"hidden_units": 8, "num_layers": 1, "normalize": True},
        "time_horizon": 4,
        "max_steps": 96,
        "summary_freq": 1000,
        **changes,
    }


def with_memory(settings):
    settings["network_settings"]["memory"] = {"memory_size": 8, "sequence_length": 4}
    return settings


def train(run_id, behaviors, env_settings):
    config = {"behaviors": behaviors, "env_settings": {"seed": 1, **env_settings}}
    Path("config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    command("train", "config.yaml", "--results-dir", "runs", "--run-id", run_id)
    Path("config.yaml").unlink()


def command(*arguments):
    program = [sys.executable, "-m", "kerasrl", *arguments]
    return subprocess.run(program, check=True, stdout=subprocess.PIPE).stdout


def train_arena():
    small = {"hidden_units": 4, "num_layers": 1}
    duelist = behavior(
        reward_signals={"extrinsic": {}, "novelty": {"import_path": "novelty:Novelty"}},
        self_play={"save_steps": 20, "team_change": 60, "swap_steps": 10, "window": 2},
    )
    replay = {"buffer_size": 60, "buffer_init_steps": 10, "save_replay_buffer": True}
    glider = behavior(
        trainer_type="sac",
        hyperparameters={"batch_size": 8, "steps_per_update": 8, "learning_rate": 0.02, **replay},
        reward_signals={"extrinsic": {}, "rnd": {"network_settings": small}},
        summary_freq=48,
    )
    train(
        "arena",
        {"Duelist": with_memory(duelist), "Glider": glider},
        {"env_path": "pettingzoo:arena:Arena", "agents": {"Duelist_1": {"team": 1}}},
    )


def train_unity():
    launch = [sys.executable, "-m", "tests.player.launch", "build"]
    player = subprocess.run(launch, check=True, capture_output=True, text=True).stdout.strip()
    for game, settings in {"Pick": behavior(), "Grid": with_memory(behavior())}.items():
        env_settings = {"env_path": player, "env_args": ["--game", game]}
        # PPO takes SAC's weights but not its optimizer. Its own stays zero, which packs well.
        sac = {"trainer_type": "sac", "hyperparameters": {"batch_size": 8, "steps_per_update": 16}}
        train("first", {game: settings | sac | {"max_steps": 200}}, env_settings)
        settings |= {"max_steps": 16, "init_path": "runs/first"}
        settings["hyperparameters"]["buffer_size"] = 1024
        train(RUNS[game], {game: settings}, env_settings)
        shutil.rmtree("runs/first")
    shutil.rmtree("build")


def record_answers():
    rng = np.random.default_rng(0)
    entities = rng.uniform(-1, 1, (STEPS, 8, 5)).astype("float32")
    entities[np.arange(8) > rng.integers(0, 7, (STEPS, 1))] = 0
    cells = rng.choice(np.uint8([0, 255]), (STEPS, 3, 4, 3), p=[0.8, 0.2])
    inputs = {
        "Pick/entities": entities,
        "Grid/camera": cells.repeat(8, 1).repeat(8, 2),
        "Grid/goal": rng.normal(0, 20, (STEPS, 2)).astype("float32"),
    }
    for name in ("Duelist", "Glider"):
        inputs[f"{name}/place"] = rng.uniform(-2, 6, (STEPS, 3)).astype("float32")
        inputs[f"{name}/turn"] = rng.integers(0, 5, STEPS)
    np.savez_compressed("inputs.npz", **inputs)
    actions = {name: act(f"runs/{run}/{name}.onnx", name, inputs) for name, run in RUNS.items()}
    assert all(len(np.unique(rows, axis=0)) > 1 for rows in actions.values()), actions
    memory = camera_memory("runs/camera/Grid.onnx", inputs)
    np.savez_compressed("outputs.npz", **actions, camera_memory=memory)


def record_demonstration():
    arguments = ["--env", "pettingzoo:arena:Arena", "--behavior", "Glider", "--episodes", "3"]
    command("demo", "record", "runs/arena", "--output", "glider.demo", "--seed", "1", *arguments)
    description = json.loads(command("demo", "info", "glider.demo", "--json"))
    Path("glider.json").write_text(json.dumps(description, indent=1) + "\n")


def pack_runs():
    """Leaves out the logs and the files' owner, which tell of the machine."""

    def anonymous(member):
        is_log = Path(member.name).name.startswith(("events.out.", "timers.json", "Player-"))
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return None if is_log else member

    with tarfile.open("runs.tar.xz", "w:xz") as archive:
        archive.add("runs", filter=anonymous)
    shutil.rmtree("runs")


if __name__ == "__main__":
    print(f"Recording {Path(kerasrl.__file__).parent}")
    os.chdir(HERE / "project")
    train_arena()
    train_unity()
    record_answers()
    record_demonstration()
    pack_runs()
