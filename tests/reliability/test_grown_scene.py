from pathlib import Path

import pytest

from tests.reliability.commands import behavior, toy, train, weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_xla")]


def test_a_refused_resume_gives_a_command_that_learns_the_new_reading(trained):
    def config(**changes):
        return toy({"A": behavior(**changes)}, size=4)

    refusal = train(config(max_steps=400), "--run-id", "run", "--resume", code=2).output
    flags = ["--run-id", "run-2", "--initialize-from", "run"]
    outcome = train(config(max_steps=80), *flags)
    train(config(max_steps=120), "--run-id", "run-2", "--resume")

    assert refusal.rstrip().endswith(" ".join(flags))
    assert refusal.count("--run-id") == 1
    assert "3 readings became 4, as [0-2, new]" in outcome.output
    learned = weights(Path("results/run-2"))
    assert learned["policy/body/dense_0/kernel"][3].all()
    assert learned["policy/preprocessor/normalizer_0/missed"].tolist() == [0, 0, 0, 200]
