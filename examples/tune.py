"""Searches PPO's settings with Optuna, which ends the trials that fall behind.

Run it as `python examples/tune.py`, after `pip install optuna`. Each trial is a run under
`results/tune`, so TensorBoard and `kerasrl plot results/tune` show them.
"""

import argparse
import functools
import math

import optuna

import kerasrl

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
        if trial.should_prune():
            trial.set_user_attr("pruned_at", summary.step)
        return "pruned_at" in trial.user_attrs

    result = kerasrl.train(
        {"default_settings": behavior, "env_settings": {"num_areas": NUM_AREAS}},
        env,
        callback=is_behind,
        results_dir="results/tune",
        run_id=f"trial-{trial.number}",
        force=True,
        seed=trial.number,
    )
    if "pruned_at" in trial.user_attrs:
        raise optuna.TrialPruned
    if result.was_stopped:  # By Ctrl-C, after which `train` returns.
        trial.study.stop()
        raise optuna.TrialPruned
    (trained,) = result.behaviors.values()
    return math.nan if trained.mean_reward is None else trained.mean_reward


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--steps", type=int, default=30_000, help="of each trial")
    args = parser.parse_args()

    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=args.steps // 3)
    sampler = optuna.samplers.TPESampler(seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(functools.partial(objective, env=args.env, steps=args.steps), args.trials)
    if study.best_trials:
        fixed = {"batch_size": BATCH_SIZE, "num_areas": NUM_AREAS, "max_steps": args.steps}
        print(f"Trial {study.best_trial.number} scored {study.best_value:.1f}, with:")
        print(*(f"--set {key}={value}" for key, value in (study.best_params | fixed).items()))
