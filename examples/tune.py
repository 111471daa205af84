"""Searches PPO's settings with Optuna, which ends the trials that fall behind.

Run it as `python examples/tune.py`, after `pip install optuna`. Each trial is a run under
`results/tune`, so TensorBoard and `kerasrl plot results/tune` show them. Each has a process of its
own, since TensorFlow keeps what it has compiled until its process ends.
"""

import argparse
import functools
import math
import multiprocessing
import sys
from pathlib import Path

import optuna

import kerasrl

RESULTS = Path("results/tune")
STORAGE = f"sqlite:///{RESULTS}/studies.db"
REWARD = "Environment/Cumulative Reward"
SUMMARIES = 10
BATCH_SIZE, NUM_AREAS = 128, 8


def objective(trial: optuna.Trial, env: str, steps: int) -> float:
    behavior = {
        "trainer_type": "ppo",
        "hyperparameters": {
            "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
            "beta": trial.suggest_float("beta", 1e-4, 1e-1, log=True),
            "buffer_size": trial.suggest_categorical("buffer_size", [256, 1024, 2048]),
            "num_epoch": trial.suggest_int("num_epoch", 3, 10),
            "batch_size": BATCH_SIZE,
        },
        "network_settings": {"hidden_units": trial.suggest_categorical("hidden_units", [32, 128])},
        "max_steps": steps,
        "summary_freq": max(1, steps // SUMMARIES),
    }

    # It returns True rather than raise TrialPruned, since an exception would count as a failure.
    def is_behind(summary: kerasrl.Summary) -> bool:
        if REWARD not in summary.scalars:  # No episode has ended since the last summary.
            return False
        trial.report(summary.scalars[REWARD], summary.step)
        return trial.should_prune()

    result = kerasrl.train(
        {"default_settings": behavior, "env_settings": {"num_areas": NUM_AREAS}},
        env,
        callback=is_behind,
        results_dir=RESULTS,
        run_id=f"trial-{trial.number}",
        force=True,
        seed=trial.number,
    )
    if result.was_stopped:  # By the callback, or by Ctrl-C.
        raise optuna.TrialPruned
    (trained,) = result.behaviors.values()
    return math.nan if trained.mean_reward is None else trained.mean_reward


def run_trial(study_name: str, seed: int, env: str, steps: int) -> None:
    study = optuna.load_study(
        study_name=study_name,
        storage=STORAGE,
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=steps // 3),
    )
    study.optimize(functools.partial(objective, env=env, steps=steps), n_trials=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--steps", type=int, default=30_000, help="of each trial")
    args = parser.parse_args()

    RESULTS.mkdir(parents=True, exist_ok=True)
    study = optuna.create_study(direction="maximize", storage=STORAGE)
    for seed in range(args.trials):
        process = multiprocessing.get_context("spawn").Process(
            target=run_trial, args=(study.study_name, seed, args.env, args.steps)
        )
        process.start()
        try:
            process.join()
        except KeyboardInterrupt:  # The trial gets it too, and saves.
            process.join()
            break
        if process.exitcode:
            sys.exit(f"Trial {seed} failed, for the reason above.")
    if study.best_trials:
        fixed = {"batch_size": BATCH_SIZE, "num_areas": NUM_AREAS, "max_steps": args.steps}
        print(f"Trial {study.best_trial.number} scored {study.best_value:.1f}, with:")
        print(*(f"--set {key}={value}" for key, value in (study.best_params | fixed).items()))
