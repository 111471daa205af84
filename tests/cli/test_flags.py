import argparse

import pytest

from kerasrl import settings as s
from kerasrl.cli import flags
from kerasrl.cli.train import resume_command
from kerasrl.errors import ConfigError


@pytest.fixture
def parse(tmp_path):
    def settings(line, config=None):
        arguments = line.split()
        if config:
            (tmp_path / "config.yaml").write_text(config, encoding="utf-8")
            arguments.insert(0, str(tmp_path / "config.yaml"))
        parser = argparse.ArgumentParser()
        flags.add_training_flags(parser)
        return flags.settings_from_args(flags.parse_arguments(parser, arguments))

    return settings


def test_no_flags_change_nothing(parse):
    assert parse("") == parse("--torch --tensorflow") == s.RunSettings()


def test_every_flag_reaches_its_setting(parse):
    run = parse(
        "--env game --base-port 6000 --num-envs 2 --num-areas 3 --timeout-wait 4 --seed 5 "
        "--max-lifetime-restarts -1 --restarts-rate-limit-n 6 --restarts-rate-limit-period-s 7 "
        "--bind localhost --ray-address auto --image-order channels_last --width 8 --height 9 "
        "--quality-level 0 --time-scale 1.5 --target-frame-rate 10 --capture-frame-rate 0 "
        "--no-graphics --no-graphics-monitor --run=007 --results-dir out --force --inference "
        "--initialize-from old --train --torch-device CUDA:1 --debug --env-args -- --seed 1 -x"
    )
    assert run == s.RunSettings(
        env_settings=s.EnvSettings(
            env_path="game",
            env_args=("--seed", "1", "-x"),
            base_port=6000,
            fixed_port=True,
            num_envs=2,
            num_areas=3,
            timeout_wait=4,
            seed=5,
            max_lifetime_restarts=-1,
            restarts_rate_limit_n=6,
            restarts_rate_limit_period_s=7,
            bind="localhost",
            ray_address="auto",
            image_order="channels_last",
        ),
        engine_settings=s.EngineSettings(
            width=8,
            height=9,
            quality_level=0,
            time_scale=1.5,
            target_frame_rate=10,
            capture_frame_rate=0,
            no_graphics=True,
            no_graphics_monitor=True,
        ),
        checkpoint_settings=s.CheckpointSettings(
            run_id="007",
            results_dir="out",
            force=True,
            inference=True,
            initialize_from="old",
            train_model=True,
        ),
        torch_settings=s.TorchSettings(device="cuda:1"),
        debug=True,
    )
    assert run.env_settings.port_is_chosen


def test_only_typed_flags_win_over_the_file(parse):
    run = parse("--width 84", "engine_settings: {width: 1, height: 2, no_graphics: true}")
    assert run.engine_settings == s.EngineSettings(width=84, height=2, no_graphics=True)


@pytest.mark.parametrize(
    ("line", "written", "expected"),
    [
        ("--initialize-from a", "resume: true", (False, None, "a")),
        ("--resume", "initialize_from: a", (True, None, "a")),
        ("--resume --initialize-from a", "", (True, None, "a")),
        ("", "resume: true, initialize_from: a", (True, None, "a")),
        ("--load", "", (True, None, None)),
        ("--resume-step 0", "", (True, 0, None)),
        ("--resume", "resume_step: 5", (True, None, None)),
    ],
)
def test_ways_of_starting(parse, line, written, expected):
    start = parse(line, f"checkpoint_settings: {{{written}}}").checkpoint_settings
    assert (start.resume, start.resume_step, start.initialize_from) == expected


@pytest.mark.parametrize(
    "config", [None, "default_settings: {}", "behaviors: {A: {max_steps: 1, network_settings: }}"]
)
def test_some_flags_reach_every_behavior(parse, config):
    behavior = parse("--max-steps 2e3 --deterministic", config).for_behavior("A")
    assert (behavior.max_steps, behavior.network_settings.deterministic) == (2000, True)


@pytest.mark.parametrize("line", ["--seed x", "--num-envs 2", "--max-steps 0", "--base-port 70000"])
def test_a_wrong_value_names_its_flag(parse, line):
    config = "behaviors: {A: {max_steps: 1}}\nenv_settings: {seed: 1}"
    with pytest.raises(ConfigError, match=f"^{line.split()[0]}: "):
        parse(line, config)


@pytest.mark.parametrize("ours", ["--set beta=1", "--seed=1", "--trainer auto", "--force"])
def test_one_of_our_flags_after_env_args_is_refused_with_a_way_to_pass_it_on(parse, capsys, ours):
    with pytest.raises(SystemExit, match="2"):
        parse(f"--env-args --game Seek {ours}")
    assert f"--env-args -- {ours.replace('=', ' ').split()[0]}" in capsys.readouterr().err
    passed = parse(f"--env-args --game Seek -- {ours} --").env_settings.env_args
    assert passed == ("--game", "Seek", *ours.split(), "--")


def test_environment_flags():
    parser = argparse.ArgumentParser()
    flags.add_environment_flags(parser)
    args = parser.parse_args(["--env", "gym:CartPole-v1", "--time-scale", "1"])
    assert flags.environment_from_args(args) == (
        s.EnvSettings(env_path="gym:CartPole-v1"),
        s.EngineSettings(time_scale=1),
    )


@pytest.mark.parametrize(
    ("typed", "advised"),
    [
        ("a.yaml --force --run-id x", "a.yaml --run-id x --resume"),
        ("a.yaml --init old --resume-step=5 --resume", "a.yaml --resume"),
        ("--env game --env-args --force", "--env game --resume --env-args --force"),
        ("a.yaml --game-changed yes", "a.yaml --resume"),
        ("--game=no", "--game-changed no --resume"),
    ],
)
def test_the_advised_command_resumes_whatever_was_typed(typed, advised):
    assert resume_command(typed.split()) == f"kerasrl-train {advised}"


def test_set_changes_the_file_and_yields_to_other_flags(parse):
    run = parse("--set seed=1 --se 2 --set=time_horizon=3 --set max_steps=4 --max-steps 5")
    assert run.env_settings.seed == 2
    assert (run.default_settings.time_horizon, run.default_settings.max_steps) == (3, 5)
    assert parse("--s=7").env_settings.seed == 7
