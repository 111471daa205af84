"""The flags that set settings: those of `mlagents-learn`, and a few more."""

import argparse
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kerasrl.errors import ConfigError
from kerasrl.settings import (
    CheckpointSettings,
    EngineSettings,
    EnvSettings,
    RunSettings,
    load_settings,
    settings_to_dict,
)
from kerasrl.settings.values import Written

if TYPE_CHECKING:
    from kerasrl.data.specs import ExportTarget

logger = logging.getLogger(__name__)

_EVERY_BEHAVIOR = "behaviors"
_SWITCH = ""
_THE_REST = "..."

_WITHOUT_EFFECT = ("torch", "tensorflow")
# `mlagents-learn` takes these for --train, and --trainer would make them ambiguous.
_ABBREVIATIONS = {"--train": ("--tr", "--tra", "--trai")}


class Flag(NamedTuple):
    """A flag, the dotted key that it sets, and its value's name. Without `help`, it is hidden."""

    name: str
    key: str
    value: str
    help: str = ""

    @property
    def destination(self) -> str:
        """Its attribute among the parsed arguments, which is None unless it was typed."""
        return self.name.removeprefix("--").replace("-", "_")


def _flags(section: str, *rows: tuple[str, str, str], **keys: str) -> list[Flag]:
    """Returns flags that are named after their keys in `section`, except for those in `keys`."""
    flags = [Flag(name, "", value, meaning) for name, value, meaning in rows]
    return [
        flag._replace(key=f"{section}.{keys.get(flag.destination, flag.destination)}")
        for flag in flags
    ]


_ENVIRONMENT = _flags(
    "env_settings",
    ("--env", "ENV", "a Unity player, gym:NAME or pettingzoo:NAME; without it, the Unity Editor"),
    (
        "--env-args",
        _THE_REST,
        "pass all remaining arguments to the player, and any after -- unread",
    ),
    ("--base-port", "PORT", "the first player's port; each further player takes the next"),
    ("--bind", "ADDRESS", "listen on this address instead of localhost"),
    ("--num-areas", "N", "training areas, or copies of the environment, in each worker"),
    ("--timeout-wait", "SECONDS", "how long a player may stay silent"),
    ("--seed", "N", "the seed of every random choice; -1 draws one"),
    ("--image-order", "ORDER", "the images' axes: auto, channels_first or channels_last"),
    env="env_path",
)
_ENGINE = _flags(
    "engine_settings",
    ("--width", "PIXELS", "the width of the player's window"),
    ("--height", "PIXELS", "the height of the player's window"),
    ("--quality-level", "N", "Unity's graphics quality level"),
    ("--time-scale", "FACTOR", "how much faster than real time the game runs"),
    ("--target-frame-rate", "N", "frames per second that Unity aims for; -1 is no limit"),
    ("--capture-frame-rate", "N", "frames per second of game time; 0 follows the clock"),
    ("--no-graphics", _SWITCH, "run players without rendering, which blinds their cameras"),
    ("--no-graphics-monitor", _SWITCH, "the same, but the first player keeps its window"),
)
_WORKERS = _flags(
    "env_settings",
    ("--num-envs", "N", "workers, each with a player or environment of its own"),
    ("--max-lifetime-restarts", "N", "restarts allowed to each worker; -1 is no limit"),
    ("--restarts-rate-limit-n", "N", "restarts allowed in one period; -1 is no limit"),
    ("--restarts-rate-limit-period-s", "SECONDS", "the length of that period"),
    ("--ray-address", "ADDRESS", "run the workers on this Ray cluster"),
)
_RUN = _flags(
    "checkpoint_settings",
    ("--run-id", "NAME", "the name of the run's folder"),
    ("--results-dir", "FOLDER", "the folder that holds the runs"),
    ("--resume", _SWITCH, "go on from the run's newest checkpoint"),
    ("--resume-step", "STEP", "go on from the kept checkpoint of this step"),
    ("--force", _SWITCH, "start afresh, and move an earlier run of this name aside"),
    ("--initialize-from", "RUN", "start at step 0 with the weights of another run"),
    ("--inference", _SWITCH, "play without learning"),
    (
        "--game-changed",
        "{auto,yes,no}",
        "whether the game was edited since the last save. auto compares new play with old; yes "
        "drops old experience and scores at this resume; no never compares",
    ),
    ("--load", _SWITCH, ""),
    ("--train", _SWITCH, ""),
    load="load_model",
    train="train_model",
)
_LEARNING = [
    Flag(
        "--trainer",
        f"{_EVERY_BEHAVIOR}.trainer_type",
        "TYPE",
        "learn with this trainer_type, such as auto, and set other hyperparameters aside",
    ),
    Flag("--max-steps", f"{_EVERY_BEHAVIOR}.max_steps", "N", "train every behavior for N steps"),
    Flag(
        "--deterministic",
        f"{_EVERY_BEHAVIOR}.network_settings.deterministic",
        _SWITCH,
        "always take the likeliest action",
    ),
    Flag("--torch-device", "torch_settings.device", "DEVICE", "learn on cpu, cuda or cuda:N"),
    Flag("--debug", "debug", _SWITCH, "log in detail"),
]

ENVIRONMENT_FLAGS = {"environment": _ENVIRONMENT, "Unity engine": _ENGINE}
TRAINING_FLAGS = {"run": _RUN, "learning": _LEARNING, **ENVIRONMENT_FLAGS, "workers": _WORKERS}


class _PlayerArguments(argparse.Action):
    """Takes all that follows --env-args, but refuses a flag of the command's own."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, words: Any, _: Any = None
    ) -> None:
        ours = set(re.findall(r"--[\w-]+", parser.format_usage()))
        for flag in (word.partition("=")[0] for word in words):
            if flag in ours:
                parser.exit(
                    ConfigError.exit_code,
                    f"[ERROR] {flag} follows --env-args, so it would go to the player and change "
                    f"nothing here. Move it before --env-args. If it is meant for the player, "
                    f"write -- before it: --env-args -- {flag}\n",
                )
        setattr(args, self.dest, words)


def parse_arguments(parser: argparse.ArgumentParser, typed: Sequence[str]) -> argparse.Namespace:
    """Parses a command line. What follows --env-args and then -- goes to the player unread."""
    words = list(typed)
    start = next(
        (n for n, x in enumerate(words) if len(x) > 5 and "--env-args".startswith(x)), None
    )
    end = words.index("--", start) if start is not None and "--" in words[start:] else len(words)
    args = parser.parse_args(words[:end], argparse.Namespace(typed=words))
    if words[end + 1 :]:
        args.env_args = [*args.env_args, *words[end + 1 :]]
    return args


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the configuration file and every flag that changes it."""
    parser.add_argument(
        "config", nargs="?", metavar="CONFIG", help="a YAML file; flags win over its settings"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting, as in behaviors.Walker.hyperparameters.beta=0.01, or beta=0.01 "
        "for every behavior; may be repeated",
    )
    _add_groups(parser, TRAINING_FLAGS)
    # `mlagents-learn` takes these for --seed, and --set would make them ambiguous.
    parser.add_argument("--s", "--se", dest="seed", help=argparse.SUPPRESS)
    for name in _WITHOUT_EFFECT:
        parser.add_argument(f"--{name}", action="store_true", help=argparse.SUPPRESS)


def settings_from_args(args: argparse.Namespace) -> RunSettings:
    """Loads the configuration file, with the typed flags applied."""
    for name in _WITHOUT_EFFECT:
        if getattr(args, name):
            logger.warning("--%s has no effect: kerasrl always trains with TensorFlow.", name)
    overrides = _overrides(args, TRAINING_FLAGS)
    every_behavior = overrides.pop(_EVERY_BEHAVIOR, None)
    return load_settings(
        args.config,
        overrides,
        every_behavior=every_behavior,
        may_use_editor=True,
        assignments=args.set,
        find_own=_find_own,
    )


def _find_own(start: CheckpointSettings) -> Path | None:
    from kerasrl.store.folder import find_own_settings  # It loads numpy.

    return find_own_settings(start)


def add_environment_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that start one environment."""
    _add_groups(parser, ENVIRONMENT_FLAGS)


def environment_from_args(args: argparse.Namespace) -> tuple[EnvSettings, EngineSettings]:
    """Returns the settings that the flags of `add_environment_flags` ask for."""
    run = load_settings(None, _overrides(args, ENVIRONMENT_FLAGS))
    return run.env_settings, run.engine_settings


def _add_groups(parser: argparse.ArgumentParser, groups: Mapping[str, Sequence[Flag]]) -> None:
    defaults = settings_to_dict(RunSettings())
    for title, flags in groups.items():
        group = parser.add_argument_group(title)
        for flag in flags:
            section, _, key = flag.key.partition(".")
            default = defaults[section].get(key) if key else None
            options: dict[str, Any] = {"metavar": flag.value}
            if flag.value == _SWITCH:
                options = {"action": "store_true"}
            elif flag.value == _THE_REST:
                options = {"nargs": argparse.REMAINDER, "action": _PlayerArguments}
            shown = f"{flag.help} (default: {default})" if default else flag.help
            names = flag.name, *_ABBREVIATIONS.get(flag.name, ())
            group.add_argument(*names, default=None, help=shown or argparse.SUPPRESS, **options)


def _overrides(args: argparse.Namespace, groups: Mapping[str, Sequence[Flag]]) -> dict[str, Any]:
    """Returns the typed flags, nested like the file. Each key remembers its flag."""
    overrides: dict[str, Any] = {}
    for flags in groups.values():
        for flag in flags:
            if getattr(args, flag.destination) is not None:
                *sections, key = flag.key.split(".")
                section = overrides
                for name in sections:
                    section = section.setdefault(name, {})
                section[Written(key, place=flag.name)] = getattr(args, flag.destination)
    if args.base_port is not None:
        overrides["env_settings"]["fixed_port"] = True
    return overrides


def add_unity_package(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--unity-package",
        type=_target,
        metavar="VERSION",
        help=f"a version of com.unity.ml-agents, such as 2 or 3.0.0: {purpose}",
    )


def _target(version: str) -> "ExportTarget":
    from kerasrl.data.specs import ExportTarget  # It loads NumPy.

    target = ExportTarget.of_package(version)
    # 0.30 and 1.1 are versions of the Python package, and Unity's 1.x loads no model of ours.
    if target is ExportTarget.UNITY or version.partition(".")[0] in ("0", "1"):
        raise argparse.ArgumentTypeError(
            f"{version!r} is no version of com.unity.ml-agents from 2 on. Give the one that "
            "Unity's Package Manager shows, such as 2.0.1 or 3.0.0."
        )
    return target
