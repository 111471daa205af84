"""What `--trainer auto` makes of a configuration that is meant for millions of steps."""

import pytest

from kerasrl import settings as s

AUTO = {"trainer_type": "auto"}
COPIED = """
default_settings: {max_steps: 20000000, summary_freq: 20000, checkpoint_interval: 1000000}
behaviors:
  A: {keep_checkpoints: 5, self_play: {save_steps: 200000, team_change: 200000, swap_steps: 500}}
environment_parameters:
  gap:
    curriculum:
      - {name: a, value: 0, completion_criteria: {measure: progress, behavior: A, threshold: 0.1}}
      - {name: b, value: 1, completion_criteria: {behavior: A, threshold: 0.8}}
      - {name: c, value: 2}
evaluation: {interval: 400000}
"""


def thresholds(run):
    lessons = run.environment_parameters["gap"].curriculum[:-1]
    return [lesson.completion_criteria.threshold for lesson in lessons]


def test_intervals_shrink_to_a_twentieth_within_bounds_and_it_says_how(load, warnings):
    run = load(COPIED, every_behavior=AUTO)
    behavior = run.behaviors["A"]
    assert behavior.self_play == s.SelfPlaySettings(
        save_steps=10_000, team_change=20_000, swap_steps=500
    )
    assert (behavior.summary_freq, behavior.checkpoint_interval) == (5000, 50_000)
    assert (behavior.keep_checkpoints, behavior.max_steps) == (20, 20_000_000)
    assert run.evaluation.interval == 20_000
    assert thresholds(run) == [0.005, 0.8]
    assert "lesson 'a' of gap ends at step 100,000, not 2,000,000" in warnings.text
    assert "self_play.save_steps is 10,000, not 200,000" in warnings.text
    assert load(s.dump_settings(run), every_behavior=AUTO) == run


@pytest.mark.parametrize(("max_steps", "end"), [(200_000, 20_000), (4_000_000, 100_000)])
def test_lessons_fit_into_the_steps_that_a_flag_allows(load, max_steps, end):
    run = load(COPIED, every_behavior=AUTO | {"max_steps": max_steps})
    assert thresholds(run)[0] * max_steps == pytest.approx(end)


def test_what_a_flag_sets_is_not_rescaled(load):
    lesson = "environment_parameters.gap.curriculum.0.completion_criteria.threshold=0.5"
    run = load(COPIED, every_behavior=AUTO, assignments=["save_steps=90000", lesson])
    assert (run.behaviors["A"].self_play.save_steps, thresholds(run)[0]) == (90_000, 0.5)


def test_a_short_configuration_keeps_its_lessons_and_its_league(load):
    short = COPIED.replace("20000000", "120000")
    before, after = load(short), load(short, every_behavior=AUTO)
    assert after.behaviors["A"].self_play == before.behaviors["A"].self_play
    assert thresholds(after) == thresholds(before)


@pytest.mark.parametrize("max_steps", [20_000, 50_000, 200_000, 500_000])
def test_a_default_run_keeps_its_first_checkpoint_and_at_least_four(max_steps):
    behavior = s.BehaviorSettings(**AUTO, max_steps=max_steps)
    assert 4 <= max_steps // behavior.checkpoint_interval <= behavior.keep_checkpoints


def test_a_run_that_began_on_the_copied_time_scale_resumes_on_it(load, tmp_path):
    old = load(COPIED, assignments=["trainer_type=auto"])
    (tmp_path / "own.yaml").write_text(s.dump_settings(old).partition("overrides:")[0])
    resume = {"checkpoint_settings": {"resume": True}}

    run = load(COPIED, resume, every_behavior=AUTO, find_own=lambda _: tmp_path / "own.yaml")

    assert (run.behaviors, thresholds(run)) == (old.behaviors, thresholds(old))
