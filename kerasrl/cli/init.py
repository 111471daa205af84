"""`kerasrl init`: plays an environment at random, and writes a starting configuration for it."""

import argparse
import contextlib
import math
import os
import re
import shlex
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np
import yaml

from kerasrl.cli.flags import add_environment_flags, environment_from_args
from kerasrl.data.specs import BehaviorSpec, SensorKind, TeamKey
from kerasrl.envs.kinds import EnvKind, find_kind
from kerasrl.envs.protocol import Environment, KeepsScore
from kerasrl.errors import ConfigError
from kerasrl.learners.algorithm import GameFacts
from kerasrl.learners.registry import BUILT_IN_ALGORITHMS
from kerasrl.rollout.choices import UniformPolicy
from kerasrl.rollout.requests import RolloutRequest
from kerasrl.settings import EnvSettings, RunSettings, resolve_seeds
from kerasrl.system.console import print_line
from kerasrl.system.files import safe_name, user_path, write_atomically

_STDOUT = "-"

# Enough for agents that decide rarely, or in turn, to show themselves.
_EXCHANGES = 200
# A game with named agents is played on, since a contest may pay only at the end of a long one.
_DECIDED_GAMES, _MAX_EXCHANGES, _MAX_SECONDS = 10, 5000, 10.0
_GAMES_TO_TRUST = 5
_LEEWAY = 0.2
"""Of what is at stake. It lets a contest charge for time, or for a foul."""

_AREAS = 8
_COMMENT_COLUMN = 36
# The first encoder whose smallest side the images reach.
_ENCODERS = ((64, "nature_cnn"), (20, "simple"), (5, "match3"), (0, "fully_connected"))
_FOR_SMALL_IMAGES = ("match3", "fully_connected")  # The default encoder would refuse those.
_PLAIN_TEXT = re.compile(r"[A-Za-z][\w./:-]*\w", re.ASCII)
_LACKS_TEAMS = (
    "# In random play, what one agent won another lost. If they are opponents, give them different",
    "# values of Team Id in Behavior Parameters and run `kerasrl init` again, to get self_play.",
)

_Line = str | tuple[str, str]
"""YAML, perhaps with a comment."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where to write; - prints it (default: the first behavior's name, with .yaml)",
    )
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")
    parser.add_argument("--debug", action="store_true", help="log in detail")
    add_environment_flags(parser)


def run(args: argparse.Namespace) -> int:
    from kerasrl.evaluation.playing import open_task

    env, engine = environment_from_args(args)
    if args.output and args.output != _STDOUT:
        _check_free(user_path(args.output), force=args.force)
    settings = resolve_seeds(RunSettings(env_settings=env, engine_settings=engine))
    with (
        contextlib.chdir(Path.cwd()),  # The game may move to another directory.
        contextlib.redirect_stdout(sys.stderr),
        open_task(settings) as environment,
    ):
        found = survey(environment)
    config, behaviors = starter_config(env, found), found.behaviors
    if args.output == _STDOUT:
        sys.stdout.write(config)
        return 0

    path = user_path(args.output or f"{safe_name(next(iter(behaviors)))}.yaml")
    _check_free(path, force=args.force)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, config)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error}. Choose another --output.") from None
    for name, seen in behaviors.items():
        print_line(f"{name}: {seen.spec.describe()}", sys.stdout)
    if found.teams:
        print_line("The game is zero-sum, so its agents get teams and self_play.", sys.stdout)
    command = f"kerasrl-train {_quoted(str(path))} --run-id {_quoted(path.stem)}"
    print_line(f"Wrote {path}. Train with:\n  {command}", sys.stdout)
    return 0


def _check_free(path: Path, *, force: bool) -> None:
    if os.path.isdir(path):
        raise ConfigError(f"{path} is a folder. Give --output the name of a file.")
    if os.path.exists(path) and not force:
        raise ConfigError(f"{path} exists. Choose another with --output, or add --force.")


def _quoted(argument: str) -> str:
    if os.name == "nt":
        return f'"{argument}"' if " " in argument else argument
    return shlex.quote(argument)


@attrs.define
class BehaviorSurvey:
    """What was seen of one behavior."""

    spec: BehaviorSpec
    teams: set[int] = attrs.Factory(set)
    has_groups: bool = False


@attrs.frozen
class Survey:
    """What random play has shown.

    Attributes:
        behaviors: The behaviors that decide soon after the start, by name.
        teams: The team of each agent, if they have names and the game is zero-sum.
        has_opposite_ends: Of episodes that end together, some win what the others lose. Without
            names, that is all that tells of a contest.
        agents: How many there were at first.
    """

    behaviors: Mapping[str, BehaviorSurvey]
    teams: Mapping[str, int] = attrs.Factory(dict)
    has_opposite_ends: bool = False
    agents: int = attrs.field(default=0, eq=False)


def survey(environment: Environment) -> Survey:
    """Plays at random for a moment, and returns what that has shown."""
    from kerasrl.rollout.worker import Worker  # It loads onnx, which --help does not need.

    behaviors: dict[str, BehaviorSurvey] = {}
    policies: dict[TeamKey, UniformPolicy] = {}
    games = environment.keep_score() if isinstance(environment, KeepsScore) else None
    ends: list[list[float]] = []
    worker, rng, exchanges = Worker(environment), np.random.default_rng(0), 0
    agents = 0
    deadline = time.monotonic() + _MAX_SECONDS
    while exchanges < _EXCHANGES or (
        _is_undecided(games) and exchanges < _MAX_EXCHANGES and time.monotonic() < deadline
    ):
        rollout = worker.collect(RolloutRequest(policies=policies, max_decisions=0))  # one exchange
        agents = agents or sum(rollout.new_agents.values())
        for key, spec in rollout.new_teams.items():
            policies[key] = UniformPolicy(spec, 0, rng)
            behaviors.setdefault(key.behavior, BehaviorSurvey(spec)).teams.add(key.team)
        under_way = ((key.behavior, each) for key, each in rollout.under_way.items())
        for behavior, episodes in (*under_way, *rollout.episodes.items()):
            behaviors[behavior].has_groups |= bool(episodes.in_group.any())
        if ended := rollout.episodes.values():
            ends.append([float(x) for each in ended for x in each.rewards + each.group_rewards])
        exchanges += bool(behaviors)
    # One batch of lone agents' wins and losses may well cancel by chance.
    has_opposite_ends = sum(map(any, ends)) > 2 and is_zero_sum(ends)
    return Survey(behaviors, find_teams(games or ()), has_opposite_ends, agents)


def _is_undecided(games: Sequence[Mapping[str, float]] | None) -> bool:
    return games is not None and sum(any(game.values()) for game in games) < _DECIDED_GAMES


def is_zero_sum(games: Sequence[Collection[float]]) -> bool:
    """Whether what some win in a game, the others lose. A few games must show that exactly."""
    stakes = [max(map(abs, returns)) for returns in games if any(returns)]
    leeway = _LEEWAY if len(stakes) >= _GAMES_TO_TRUST else 1e-6
    return sum(abs(sum(returns)) for returns in games) < leeway * sum(stakes)


def find_teams(games: Sequence[Mapping[str, float]]) -> dict[str, int]:
    """Returns each agent's team, from 0, or nothing unless the game is zero-sum.

    Those who always earn the same are teammates. Teams may differ in size, so a win may count
    once for each member, or once for the team. An agent that never earns anything is in none.
    """
    agents = dict.fromkeys(agent for game in games for agent in game)
    returns = {agent: [game.get(agent, 0.0) for game in games] for agent in agents}
    returns = {agent: earned for agent, earned in returns.items() if any(earned)}
    sides: list[list[float]] = []
    teams = {}
    for agent, earned in returns.items():
        alike = (team for team, side in enumerate(sides) if all(map(math.isclose, side, earned)))
        teams[agent] = next(alike, len(sides))
        if teams[agent] == len(sides):
            sides.append(earned)
    by_game = (list(zip(*rows, strict=True)) for rows in (returns.values(), sides))
    return teams if any(map(is_zero_sum, by_game)) else {}


def starter_config(settings: EnvSettings, survey: Survey) -> str:
    """Returns the YAML for the first learner whose proposal suits the game, or PPO or POCA."""
    kind, behaviors = find_kind(settings.env_path), survey.behaviors
    teams = {team for seen in behaviors.values() for team in seen.teams}
    is_contest = len(teams) > 1 or bool(survey.teams)
    lacks_teams = kind.exports_for_unity and survey.has_opposite_ends and not is_contest
    sensors = [sensor for seen in behaviors.values() for sensor in seen.spec.sensors]
    game = GameFacts(is_unity=kind.exports_for_unity, sensors=sensors)
    proposals = [x.proposal for x in BUILT_IN_ALGORITHMS.values() if x.proposal]
    chosen = next((proposal for proposal in proposals if proposal.suits(game)), None)
    lines: list[_Line] = [
        "# A starting point. `kerasrl check` on this file shows every other setting.",
        *(f"# {proposal.otherwise}" for proposal in proposals if proposal is not chosen),
        *(_LACKS_TEAMS if lacks_teams else ()),
        *_environment(settings, kind, survey),
        "",
        "behaviors:",
    ]
    for name, seen in behaviors.items():
        lines += [f"  # {seen.spec.describe()}", f"  {_scalar(name)}:"]
        if chosen:
            lines += [(f"    {text}", why) if why else f"    {text}" for text, why in chosen.lines]
            encoder, why = _image_encoder(seen.spec)
            if encoder in _FOR_SMALL_IMAGES:
                lines.append((f"    network_settings: {{vis_encode_type: {encoder}}}", why))
        else:
            lines += _behavior(seen, is_unity=kind.exports_for_unity)
        if is_contest:
            lines += _self_play(has_own_pace=chosen is not None)
    return "".join(
        f"{line}\n" if isinstance(line, str) else f"{line[0]:<{_COMMENT_COLUMN}}  # {line[1]}\n"
        for line in lines
    )


def _environment(settings: EnvSettings, kind: EnvKind, survey: Survey) -> Iterator[_Line]:
    if settings.env_path is None:
        return
    yield from ("", "env_settings:", f"  env_path: {_scalar(settings.env_path)}")
    if settings.env_args:
        yield f"  env_args: [{', '.join(map(_scalar, settings.env_args))}]"
    yield "  num_envs: 1", "worker processes; more pay off for a slow environment"
    if settings.image_order != "auto":
        yield f"  image_order: {settings.image_order}"
    # A factory's vector environment has a count of its own, which num_areas does not change.
    has_own_count = kind.has_one_behavior and survey.agents not in (0, settings.num_areas)
    if not has_own_count and (not kind.is_program or settings.num_areas > 1):
        areas = settings.num_areas if settings.num_areas > 1 else _AREAS
        yield f"  num_areas: {areas}", "copies in each worker"
    if survey.teams:
        yield "  agents:", "in random play, what one team won the others lost"
        for agent, team in survey.teams.items():
            yield f"    {_scalar(agent)}: {{team: {team}}}"
    elif kind.has_named_agents:
        yield "  # To cooperate, give agents one group and use trainer_type: poca."
        yield "  # To compete, give them different teams and add self_play to their behavior."
        yield "  # agents:"
        for name in survey.behaviors:
            yield f"  #   {_scalar(name + '*')}: {{team: 0, group: 1}}"


def _behavior(seen: BehaviorSurvey, *, is_unity: bool) -> Iterator[_Line]:
    spec = seen.spec
    is_continuous = spec.actions.continuous_size > 0
    if seen.has_groups:
        yield "    trainer_type: poca", "these agents play in groups"
    else:
        yield "    trainer_type: ppo", "sac needs fewer steps, but more time for each"
    yield "    max_steps: 500000", "decisions of all agents together"
    yield "    time_horizon: 128", "steps after which a return is estimated"
    yield "    summary_freq: 10000", "steps between lines on the console"
    yield "    checkpoint_interval: 100000"
    yield "    hyperparameters:"
    yield "      buffer_size: 4096", "steps gathered for each update"
    yield "      batch_size: 256"
    yield f"      num_epoch: {3 if is_unity else 10}", "passes over them"
    yield "      learning_rate: 3.0e-4", "lower it if the reward collapses"
    yield f"      beta: {0.001 if is_continuous else 0.005}", "raise it to explore for longer"
    if not is_unity:
        yield "      scale_rewards: true", "copes with rewards far from 1"
    yield from _network(spec)
    yield "    reward_signals:"
    yield "      extrinsic:"
    yield "        gamma: 0.99", "looks about 1 / (1 - gamma) steps ahead"


def _network(spec: BehaviorSpec) -> Iterator[_Line]:
    vectors = [sensor for sensor in spec.sensors if sensor.kind is SensorKind.VECTOR]
    yield "    network_settings:"
    yield "      hidden_units: 128"
    yield "      num_layers: 2"
    if any(not (sensor.native and sensor.native.categories) for sensor in vectors):
        yield "      normalize: true", "rescales vector observations as it goes"
    encoder, why = _image_encoder(spec)
    if encoder:
        yield f"      vis_encode_type: {encoder}", why
    yield "      # If the agent must remember what it saw:"
    yield "      # memory: {memory_size: 128, sequence_length: 16}"


def _image_encoder(spec: BehaviorSpec) -> tuple[str, str]:
    """Returns the encoder that fits the smallest image and a comment, or "" without images."""
    sides = [min(sensor.shape[:2]) for sensor in spec.sensors if sensor.kind is SensorKind.IMAGE]
    encoder = next((name for least, name in _ENCODERS if sides and min(sides) >= least), "")
    return encoder, f"fits images of {min(sides, default=0)} pixels a side"


def _self_play(*, has_own_pace: bool) -> Iterator[_Line]:
    comment = "the game has several teams; remove this if they are no rivals"
    if has_own_pace:
        yield "    self_play: {}", comment
        return
    yield "    self_play:", comment
    yield "      save_steps: 20000", "steps between snapshots, which become opponents"
    yield "      swap_steps: 2000", "the opponent's steps between changes of opponent"
    yield "      window: 10", "snapshots kept"


def _scalar(text: str) -> str:
    """Returns `text` on one line, quoted unless YAML is sure to read it back as it is."""
    if _PLAIN_TEXT.fullmatch(text) and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
