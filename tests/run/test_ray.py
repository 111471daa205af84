"""Whole runs on a Ray cluster."""

import logging
import subprocess

import pytest
import yaml

import kerasrl
from kerasrl.cli.main import train_main
from kerasrl.run.scheduler import Scheduler
from tests.player.launch import CONFIGS, ROOT, player_executable
from tests.rollout.ray_cluster import ray_cluster  # noqa: F401

pytestmark = pytest.mark.slow

CARTPOLE = ROOT / "config" / "gym" / "CartPole.yaml"


def test_a_cluster_learns_balance_and_then_cartpole_while_it_loses_a_node(
    ray_cluster,  # noqa: F811
    tmp_path,
    caplog,
    monkeypatch,
):
    """One test, since starting the cluster costs as much as either run."""
    balance = yaml.safe_load((CONFIGS / "Balance.yaml").read_text("utf-8"))
    settings = balance["behaviors"]["Balance"]
    settings["hyperparameters"] |= {"buffer_size": 2048, "batch_size": 256, "learning_rate": 0.003}
    settings["hyperparameters"] |= {"lambd": 0.9, "num_epoch": 5}
    settings["network_settings"]["hidden_units"] = 32
    settings |= {"time_horizon": 64, "summary_freq": 6000, "target_reward": 80}
    (tmp_path / "Balance.yaml").write_text(yaml.safe_dump(balance), "utf-8")
    player = str(player_executable(tmp_path))
    flags = ["--ray-address", ray_cluster.address, "--num-envs", "2", "--seed", "1"]
    flags += ["--results-dir", str(tmp_path), "--env", player, "--env-args", "--game", "Balance"]
    assert train_main([str(tmp_path / "Balance.yaml"), *flags]) == 0
    model = str(tmp_path / "ppo" / "Balance.onnx")
    play = [player, "--game", "Balance", "--onnx", model, "--sample", "--episodes", "24"]
    score = float(subprocess.check_output(play))
    assert score > 50  # Random actions score 1.

    monkeypatch.setattr(logging.getLogger("kerasrl"), "propagate", True)  # for caplog
    summaries, delivering_again, watch = [], set(), Scheduler.watch

    def note_worker(scheduler, rollout):
        if rollout.trajectories and "Its Ray actor or node was lost" in caplog.text:
            delivering_again.add(rollout.worker_id)
        return watch(scheduler, rollout)

    monkeypatch.setattr(Scheduler, "watch", note_worker)

    def end_a_node_early(summary):
        summaries.append(summary)
        if len(summaries) == 2:
            ray_cluster.end_second_node()
        reward = summary.scalars.get("Environment/Cumulative Reward", 0)
        return delivering_again == {0, 1} and reward > 300

    cartpole = yaml.safe_load(CARTPOLE.read_text("utf-8"))
    cartpole["env_settings"] |= {"ray_address": ray_cluster.address, "num_envs": 2, "num_areas": 8}
    cartpole["behaviors"]["CartPole-v1"] |= {"summary_freq": 5000, "max_steps": 400_000}
    result = kerasrl.train(
        cartpole, results_dir=tmp_path, run_id="cartpole", seed=1, callback=end_a_node_early
    )
    assert result.was_stopped
    assert result.behaviors["CartPole-v1"].onnx.exists()
    assert all("Policy/Staleness" in summary.scalars for summary in summaries)
