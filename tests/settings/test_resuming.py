"""A resume goes on with the run's own settings."""

import argparse
import shlex
from pathlib import Path

import attrs
import pytest

from kerasrl import settings as s
from kerasrl.cli import flags
from kerasrl.errors import UntrustedCodeError
from kerasrl.system import plugins

CONFIG = "behaviors: {A: {trainer_type: ppo, max_steps: 9000, target_reward: 5}}"
FLAGS = "--trainer sac --max-steps 70 --set tau=0.5 --env gym:A-v0 --num-areas 3 --time-scale 2"
STORED = Path("results/ppo/configuration.yaml")


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Reads a command line as a new process would, and stores its settings as a run does."""
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(CONFIG)
    STORED.parent.mkdir(parents=True)

    def settings(line):
        monkeypatch.setattr(plugins, "_trusted", set())
        parser = argparse.ArgumentParser()
        flags.add_training_flags(parser)
        run = flags.settings_from_args(flags.parse_arguments(parser, shlex.split(line)))
        STORED.write_text(s.dump_settings(run))
        return run

    return settings


@pytest.mark.parametrize(
    "lines", [("", ""), ("a.yaml", ""), ("a.yaml", "a.yaml", "", "a.yaml", "a.yaml")]
)
def test_no_flag_needs_repeating(command, lines):
    first = command(f"{lines[0]} {FLAGS} --force --initialize-from old")
    expected = attrs.evolve(first, checkpoint_settings=s.CheckpointSettings(resume=True))
    for line in lines[1:]:
        assert command(f"{line} --resume") == expected


@pytest.mark.parametrize("config", ["", "a.yaml"])
def test_todays_flags_win_and_last(command, config):
    command(f"a.yaml {FLAGS}")
    command(f"{config} --resume --max-steps 80")
    behavior = command(f"{config} --resume").behaviors["A"]
    assert (behavior.max_steps, behavior.hyperparameters.tau) == (80, 0.5)


def test_an_edit_of_the_file_wins_over_an_earlier_flag(command):
    command(f"a.yaml {FLAGS}")
    Path("a.yaml").write_text("behaviors: {A: {trainer_type: ppo, max_steps: 8000}}")
    behavior = command("a.yaml --resume").behaviors["A"]
    assert (behavior.trainer_type, behavior.max_steps, behavior.target_reward) == (
        "sac",
        8000,
        None,
    )


def test_a_new_run_takes_nothing(command):
    command(f"a.yaml {FLAGS}")
    assert command("a.yaml --force").behaviors == s.load_settings("a.yaml").behaviors


@pytest.mark.parametrize("config", ["", "a.yaml"])
@pytest.mark.parametrize(
    ("today", "path", "arguments", "workers"),
    [
        ("", None, (), 1),
        ("--env ./game", "./game", ("-x",), 2),
        ("--env game --inference", "game", ("-x",), 1),
        ("--env other", "other", (), 1),
    ],
)
def test_only_todays_command_starts_a_player(command, config, today, path, arguments, workers):
    command("a.yaml --env game --num-envs 2 --bind localhost --env-args -x")
    env = command(f"{config} --resume {today}").env_settings
    assert (env.env_path, env.env_args, env.num_envs, env.bind) == (path, arguments, workers, None)


@pytest.mark.parametrize("config", ["", "a.yaml"])
@pytest.mark.parametrize(
    "flag", ["--env gym:mine:make", "--set stats_writers=[mine:W]", "--set encoders.vector=mine:E"]
)
def test_stored_settings_may_name_only_code_that_today_names(command, config, flag):
    first = command(f"a.yaml {flag}")
    with pytest.raises(UntrustedCodeError, match="--trust"):
        command(f"{config} --resume")
    assert command(f"{config} --resume {flag}").behaviors == first.behaviors


@pytest.mark.parametrize("config", ["", "a.yaml"])
def test_a_stored_learner_is_not_imported(command, config):
    command("a.yaml --trainer sac")
    STORED.write_text(STORED.read_text().replace("sac", "mine:Learner"))
    with pytest.raises(UntrustedCodeError):
        command(f"{config} --resume")


def test_a_whole_section_brings_no_address_and_a_lists_item_no_code(command):
    Path("a.yaml").write_text("stats_writers: ['mine:W']")
    command("a.yaml --set 'env_settings={bind: localhost}'")
    assert command("a.yaml --resume").env_settings.bind is None
    command("a.yaml --set stats_writers.0=other:W")
    with pytest.raises(UntrustedCodeError, match="other:W"):
        command("a.yaml --resume")


def test_damaged_settings_do_not_stop_a_resume(command, warnings):
    STORED.write_text("behaviors: [")
    assert command("a.yaml --resume").behaviors["A"].max_steps == 9000
    assert "repeat its flags" in warnings.text
