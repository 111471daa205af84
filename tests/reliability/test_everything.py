import json
import re
from pathlib import Path

import pytest

from kerasrl.run.loop import Run
from tests.player.launch import ROOT
from tests.reliability import everything
from tests.reliability.census import take_census
from tests.reliability.commands import RUN, Process, curves, stopping_at, train, weights

pytestmark = pytest.mark.slow


def test_a_new_process_restores_every_variable_and_counter(monkeypatch):
    everything.write_demonstration()
    config = everything.configuration(faults=stopping_at(230))
    runs, run_train = [], Run.train
    monkeypatch.setattr(Run, "train", lambda run, pool: run_train(runs.append(run) or run, pool))
    train(config)
    before, variables = take_census(runs[0], everything.NOT_SAVED)

    with Process(config, "--resume", program=["-m", "tests.reliability.census"]) as process:
        assert "WARNING" not in process.finish().output

    census = json.loads(Path("census.json").read_bytes())
    after = census["found"]
    # Only the actor's counts are saved. The deferred critic takes its steps from those.
    copied = {path for path in before if re.search(r"_critic_optimizer\.(steps|_skips)$", path)}
    # Cloning plays no step, so a resume describes its readings by its normalizer.
    derived = {*copied, "run.registry._seen.Bc.tables.0"}
    differences = [
        f"{path}: {before.get(path)} became {after.get(path)}"
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path) and path not in derived
    ]
    assert not differences, "\n".join(differences)
    assert census["variables_not_reached"] == 0
    saved = [weights(RUN, name) for name in everything.NAMES]
    assert len(variables) == sum(map(len, saved)) + len(copied)
    # The comparison would say little of state that had never moved.
    assert all(x[key] > 0 for x in saved for key in x if key.endswith("optimizer/steps"))
    assert before["run._scheduler.curriculum.lessons.wind"] == "1"
    assert_tags_are_as_documented()


def assert_tags_are_as_documented():
    """Here, since no other run is worth its cost for showing them all."""
    page = (ROOT / "docs" / "judging-and-shipping.md").read_text(encoding="utf-8")
    table = page.partition("### TensorBoard")[2].partition("\n#")[0]
    documented = {
        tag: re.sub("⟨S⟩|<parameter>", r"\\w+", tag) + "(_hist)?"
        for tag in re.findall(r"`([\w-]+/[^`]+|Hyperparameters)`", table)
    }
    written = {tag for name in everything.NAMES for tag in curves(RUN / name)}
    unexplained = {x for x in written if not any(re.fullmatch(p, x) for p in documented.values())}
    unseen = {t for t, p in documented.items() if not any(re.fullmatch(p, x) for x in written)}
    assert unexplained == {"Losses/Novelty Loss"}  # The plug-in's own.
    # This run has continuous actions, no evaluations and no `auto`, and nothing goes wrong in it.
    assert {tag for tag in unseen if "Discrete" not in tag and "Evaluation/" not in tag} == {
        "Losses/Skipped Steps",
        "Info/<key>",
        "Environment/Exploring Reward",
        *("Policy/Scaled Value", "Policy/Temperature", "Policy/Searching"),
    }
