"""What an undisturbed run leaves and says."""

import json
from pathlib import Path

import pytest

from kerasrl.export.runtimes import load_model
from tests.reliability.commands import (
    RUN,
    behavior,
    checkpoint_steps,
    curves,
    stopping_at,
    toy,
    train,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_xla")]


def step_of(model):
    return int(load_model(model).metadata["step"])


def test_a_run_keeps_its_best_model_and_says_where_everything_is(trained):
    # Four steps an episode, which pay 1, then 3 from step 80, then 2 from step 120.
    rewards = [(40, 4), (80, 4), (120, 12), (160, 8), (200, 8)]
    assert curves(RUN / "A")["Environment/Cumulative Reward"] == rewards
    assert checkpoint_steps(RUN / "A") == [80, 160, 200]
    assert (step_of(RUN / "A.onnx"), step_of(RUN / "A-best.onnx")) == (200, 120)
    status = json.loads((RUN / "run_logs" / "training_status.json").read_bytes())["A"]
    assert [entry["steps"] for entry in status["checkpoints"]] == [80, 160, 200]
    assert trained.output.splitlines()[-5:] == [
        "[INFO] 'A' finished at step 200.",
        f"  Model to ship: {RUN / 'A-best.onnx'}",
        "  Score: 12.000 +/- 0.000, over the 10 episodes of training that led up to it",
        "  Its actions were drawn, as with `kerasrl evaluate --sample`.",
        "[INFO] To train on, raise max_steps, then: kerasrl-train config.yaml --seed 1 --resume",
    ]


def test_with_threaded_workers_each_multiple_fires_once_for_each_behavior():
    """A rollout holds more steps than lie between two summaries, and B comes late."""
    behaviors = {
        "A": behavior(max_steps=600, summary_freq=7, checkpoint_interval=250, threaded=True),
        "B": behavior(max_steps=90, summary_freq=30, checkpoint_interval=40, keep_checkpoints=2),
    }
    config = toy(behaviors, arrivals={"A_0": 0, "A_1": 0, "A_2": 0, "B_0": 20})

    outcome = train(config, "--num-envs", 2)

    for name, settings in behaviors.items():
        every, steps = settings["summary_freq"], outcome.steps(name)
        assert steps == list(range(every, steps[-1] + 1, every))
        assert steps[-1] > settings["max_steps"] - every
        *numbered, final = checkpoint_steps(RUN / name)
        interval = settings["checkpoint_interval"]
        assert [step // interval for step in numbered] == {"A": [1, 2], "B": [2]}[name]
        assert final >= settings["max_steps"]
        models = sorted(path.stem for path in (RUN / name).glob("*.onnx"))
        assert models == [f"{name}-{step}" for step in (*numbered, final)]
    assert "Not Training" in outcome.output  # B plays on while A learns.


def test_a_round_that_passes_many_intervals_makes_one_checkpoint_of_its_true_step():
    """Fifty agents end their episodes of four steps together."""
    settings = behavior(max_steps=400, checkpoint_interval=30, keep_checkpoints=-1)

    train(toy({"A": settings}, arrivals={f"A_{n}": 0 for n in range(50)}))

    assert sorted(path.name for path in (RUN / "A").glob("A-*0")) == ["A-200", "A-400"]
    assert [step_of(model) for model in sorted((RUN / "A").glob("*.onnx"))] == [200, 400]


def test_a_target_reward_ends_the_run_until_it_is_raised():
    def config(target):  # Always the same game, since another would have to reach it again.
        game = {"pay": [[0, 3]], "faults": stopping_at(100)}
        return toy({"A": behavior(target_reward=target)}, **game)

    outcome = train(config(10))
    assert "'A' reached its target_reward at step 80." in outcome.output
    assert "raise target_reward, then" in outcome.output

    again = train(config(10), "--resume")
    assert "Raise target_reward to train on" in again.output
    assert not again.steps("A")

    raised = train(config(13), "--resume")
    assert "'A' stopped at step 180." in raised.output


def test_the_advice_names_the_flag_that_overrides_max_steps():
    outcome = train(toy({"A": behavior()}), "--max-steps", 8)

    assert "To train on, raise --max-steps, then" in outcome.output


def test_names_stay_inside_the_results_and_are_shown_as_typed(tmp_path):
    names = ["../x", "[red]"]
    config = toy(dict.fromkeys(names, behavior()), arrivals={"a": 0, "b": 0}, faults=stopping_at(0))
    config["env_settings"]["agents"] = {"a": {"behavior": "../x"}, "b": {"behavior": "[red]"}}
    flags = ["--results-dir", "résultats 結果", "--run-id", "../CON/[b]"]

    train(config, *flags)
    outcome = train(config, *flags, "--resume")

    assert all(f"Resuming '{name}' from step 0" in outcome.output for name in names)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.yaml", "résultats 結果"]
    (run,) = Path("résultats 結果").iterdir()
    assert sorted(path.name for path in run.glob("*.onnx")) == ["%2E.%2Fx.onnx", "[red].onnx"]
