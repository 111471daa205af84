"""Writes the stored files in `project_0_2/`. README.md says how to run it."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
from answers import ask_yard
from make import pack_runs

import kerasrl

PROJECT = Path(__file__).resolve().with_name("project_0_2")


def behavior(name, *, memory=None, **changes):
    small = {"hidden_units": 8, "num_layers": 1}
    witness = {"import_path": "yard:Witness", "options": {"behavior": name}}
    return {
        "trainer_type": "auto",
        "hyperparameters": {**REPLAY, "critic_units": 8},
        "network_settings": small | {"memory": memory},
        "reward_signals": {"extrinsic": {}, "witness": witness},
        "time_horizon": 4,
        "max_steps": yard.STEPS,
        **changes,
    }


REPLAY = {
    "batch_size": 64,
    "buffer_size": 1000,
    "buffer_init_steps": 64,
    "steps_per_update": 2,
    "learning_rate": 0.003,
    "save_replay_buffer": True,
}


def record_demonstration():
    game, rng = yard.Yard(), np.random.default_rng(0)
    observations, actions = game.observation_space("Pupil_0"), game.action_space("Pupil_0")
    with kerasrl.DemoWriter.for_spaces("pupil.demo", observations, actions) as demo:
        for _ in range(2):
            demo.begin_episode(yard.observe("Pupil", 0, rng))
            for step in range(1, yard.EPISODE + 1):
                action = np.float32([0.5]), 2
                demo.add_step(action, yard.observe("Pupil", 0, rng), 0.5, step == yard.EPISODE)


def train():
    behaviors = {
        "Walker": behavior("Walker"),
        "Recaller": behavior("Recaller", memory={"memory_size": 8, "sequence_length": 4}),
        "Looker": behavior("Looker"),
        "Pupil": behavior(
            "Pupil",
            reward_signals={"extrinsic": {}},
            behavioral_cloning={"demo_path": "pupil.demo"},
        ),
        "Glider": behavior("Glider", trainer_type="sac", hyperparameters=REPLAY),
    }
    yard.is_stamping = True
    config = {"behaviors": behaviors}
    kerasrl.train(config, "pettingzoo:yard:Yard", results_dir="runs", run_id="yard", seed=1)


def record_answers():
    answers = {}
    for name in yard.BEHAVIORS:
        policy = kerasrl.load_policy("runs/yard", behavior=name)
        answers[name] = ask_yard(policy, name)
        answers[f"{name}/values"] = ask_yard(policy, name, values=True)
    np.savez_compressed("outputs.npz", **answers)
    for name in ("Walker", "Recaller"):
        kerasrl.load_policy("runs/yard", behavior=name).keras_model().save(f"runs/{name}.keras")


if __name__ == "__main__":
    print(f"Recording {Path(kerasrl.__file__).parent}")
    os.chdir(PROJECT)
    sys.path.insert(0, str(PROJECT))
    import yard

    record_demonstration()
    train()
    record_answers()
    pack_runs()
    shutil.rmtree("__pycache__", ignore_errors=True)
