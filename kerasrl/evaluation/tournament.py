"""Lets several models take turns in one game, and writes out easy, medium and hard opponents."""

import functools
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from kerasrl.data.scores import OutcomeTracker
from kerasrl.data.specs import BehaviorSpec, ExportTarget, TeamKey
from kerasrl.envs.kinds import find_kind
from kerasrl.envs.protocol import Environment
from kerasrl.errors import ConfigError, ExportError, ModelError
from kerasrl.evaluation.episodes import EvaluationRun, Progress
from kerasrl.evaluation.playing import EvaluationSession
from kerasrl.evaluation.policy_map import ModelPolicy, PolicyMap, list_teams
from kerasrl.evaluation.ranking import (
    Match,
    Measure,
    Pair,
    Placing,
    Ranking,
    rank_by_rating,
    rank_by_reward,
)
from kerasrl.export.onnx_file import read_onnx
from kerasrl.export.runtimes import recorded_metadata
from kerasrl.export.unity_check import check_for_unity, package_faults
from kerasrl.settings import EnvSettings
from kerasrl.system.files import safe_name, write_atomically

logger = logging.getLogger(__name__)

FIRST_PASS_SHARE = 0.2
"""Every model plays this much before any plays the rest, so that an early stop ranks them all."""
LEVELS = ("easy", "medium", "hard")


@attrs.frozen(kw_only=True)
class Rules:
    """What is played. None leaves the choice to the game.

    Attributes:
        episodes: For each model.
        behaviors: Those that the contestants play. Empty is all that have no model of their own.
    """

    episodes: int
    max_length: int
    measure: Measure | None = None
    sample: bool | None = None
    behaviors: Collection[str] = ()


class _Pairing(NamedTuple):
    """One turn, in which `first` plays for the lowest team, and `second` for any other."""

    first: int
    second: int
    episodes: int


class Tournament:
    """Lets models take turns in one game. However `play` ends, `ranking` has the finished turns.

    Args:
        background: Plays the teams that are not contested, the same for every contestant.

    Attributes:
        contested: The game's teams that the contestants play.
    """

    def __init__(
        self,
        contestants: Sequence[PolicyMap],
        background: PolicyMap,
        rules: Rules,
        game: EnvSettings,
    ) -> None:
        self.contested: dict[TeamKey, BehaviorSpec] = {}
        self.measure: Measure = rules.measure or "reward"
        self.sample = bool(rules.sample)
        self.contestants, self._background = contestants, background
        self._rules, self._game = rules, game
        self._seen: set[TeamKey] = set()
        self._policies: dict[tuple[PolicyMap, TeamKey], ModelPolicy] = {}
        self._misfits: dict[int, ModelError] = {}
        self._evaluations = defaultdict[Pair, EvaluationRun](EvaluationRun)  # By who played.
        self._side = 0  # The lowest contested team.

    @property
    def cut(self) -> int:
        """How many episodes were counted before they had ended."""
        return sum(evaluation.cut for evaluation in self._evaluations.values())

    def play(self, environment: Environment, on_progress: Progress = lambda share: None) -> None:
        session = EvaluationSession(environment, self._game, self._rules.max_length)
        models = self._probe(session)
        schedule = _round_robin if self.measure == "rating" else _two_passes
        pairings = schedule(models, self._rules.episodes)
        total, done = sum(pairing.episodes for pairing in pairings), 0
        for first, second, wanted in pairings:

            def show(share: float, done: int = done, wanted: int = wanted) -> None:
                on_progress((done + share * wanted) / total)

            session.play(
                functools.partial(self._seat, first, second),
                is_scored=self._is_contested,
                episodes=wanted,
                evaluation=self._evaluations[first, second],
                on_progress=show,
            )
            done += wanted

    def ranking(self) -> Ranking:
        played = self._evaluations
        if self.measure == "reward":
            return rank_by_reward({model: each for (model, _), each in played.items()})
        tracker = OutcomeTracker()
        for evaluation in played.values():
            for sides in evaluation.sides(self._side):
                tracker.observe(*sides)
        points = ((pair, each.points(self._side, tracker)) for pair, each in played.items())
        ranking = rank_by_rating([Match(*pair, *each) for pair, each in points if each])
        return ranking._replace(by_returns=tracker.goes_by_returns)

    def _probe(self, session: EvaluationSession) -> list[int]:
        """Plays one episode, since only the game knows its teams, and settles the open rules.

        Returns the contestants that fit the game.
        """
        rules = self._rules
        self.sample = rules.sample is not False
        session.play(
            self._seat_probe,
            is_scored=lambda key: self._is_contested(key) or not self.contested,
            episodes=1,
        )
        self._check_teams()
        self._side = min(key.team for key in self.contested)
        has_sides = any(key.team != self._side for key in self.contested)
        if rules.measure == "rating" and not has_sides:
            raise ConfigError(
                "--by rating needs two teams for the models to play, but they have only "
                f"{list_teams(self.contested)}. Give the sides different team ids, or use "
                "--by reward."
            )
        self.measure = rules.measure or ("rating" if has_sides else "reward")
        if rules.sample is None:
            # Unity draws by default, and two models that do not would play one game over and over.
            is_unity = find_kind(self._game.env_path).exports_for_unity
            self.sample = is_unity or self.measure == "rating"
        for policy in self._policies.values():
            policy.sample = self.sample
        for error in self._misfits.values():
            logger.warning("Left out: %s", error)
        return self._fitting()

    def _fitting(self) -> list[int]:
        return [model for model in range(len(self.contestants)) if model not in self._misfits]

    def _check_teams(self) -> None:
        known = {key.behavior for key in self._seen}
        if absent := [name for name in self._rules.behaviors if name not in known]:
            raise ConfigError(
                f"--behavior {absent[0]} is not in the game. Name one of "
                f"{', '.join(sorted(known))}."
            )
        if not self.contested:
            raise ConfigError(
                f"--model-for leaves no team for the models to play. The game has "
                f"{list_teams(self._seen)}: leave one of them out."
            )
        self._background.warn_of_unused(self._seen)

    def _seat_probe(self, key: TeamKey, spec: BehaviorSpec) -> ModelPolicy:
        """Tries every contestant on the team, so that a misfit is found now, not in an hour."""
        if background := self._meet(key, spec):
            return self._policy(background, key, spec)
        for model in self._fitting():
            try:
                self._policy(self.contestants[model], key, spec)
            except ModelError as error:
                self._misfits[model] = error
        if len(fitting := self._fitting()) < 2:
            raise next(iter(self._misfits.values()))
        return self._policy(self.contestants[fitting[0]], key, spec)

    def _seat(self, first: int, second: int, key: TeamKey, spec: BehaviorSpec) -> ModelPolicy:
        policy_map = self.contestants[first if key.team == self._side else second]
        return self._policy(self._meet(key, spec) or policy_map, key, spec)

    def _meet(self, key: TeamKey, spec: BehaviorSpec) -> PolicyMap | None:
        """Notes a team. Returns the background if the team is not contested."""
        self._seen.add(key)
        if not self._is_contested(key):
            return self._background
        self.contested[key] = spec
        behaviors = sorted({other.behavior for other in self.contested})
        is_unclear = len(behaviors) > 1 and not self._rules.behaviors
        if is_unclear and any(policy_map.is_one_file for policy_map in self.contestants):
            raise ConfigError(
                f"The game has the behaviors {', '.join(behaviors)}, but a file holds one model. "
                "Name the behavior to compare with --behavior, and a model for each other one "
                "with --model-for."
            )
        return None

    def _is_contested(self, key: TeamKey) -> bool:
        named = self._rules.behaviors
        return (not named or key.behavior in named) and not self._background.has_chosen(key)

    def _policy(self, policy_map: PolicyMap, key: TeamKey, spec: BehaviorSpec) -> ModelPolicy:
        if (policy_map, key) not in self._policies:
            model = policy_map(key)
            try:
                policy = ModelPolicy(key.behavior, spec, model, sample=self.sample)
            except ModelError as error:
                raise ModelError(f"{policy_map.locate(key)}: {error}") from None
            self._policies[policy_map, key] = policy
        return self._policies[policy_map, key]


def _two_passes(models: Sequence[int], episodes: int) -> list[_Pairing]:
    early = math.ceil(FIRST_PASS_SHARE * episodes)
    passes = filter(None, (early, episodes - early))
    return [_Pairing(model, model, count) for count in passes for model in models]


def _round_robin(models: Sequence[int], games: int) -> list[_Pairing]:
    """Pairs all models. Neighbors meet first, so those that have played are always linked."""
    each = math.ceil(games / (2 * (len(models) - 1)))
    gaps = range(1, len(models))
    pairs = [pair for gap in gaps for pair in zip(models, models[gap:], strict=False)]
    return [_Pairing(a, b, each) for pair in pairs for a, b in (pair, pair[::-1])]


def prepare_folder(folder: Path, models: Sequence[Path]) -> None:
    """Makes the opponents' folder, and refuses at once what would fail after the last game."""
    if len(models) < len(LEVELS):
        raise ConfigError(
            f"--opponents needs {len(LEVELS)} models or more, but there are {len(models)}. Name "
            "more, or add --checkpoints."
        )
    for model in models:
        if model.stem.rpartition("-")[2] in LEVELS and model.resolve().parent == folder.resolve():
            raise ConfigError(f"--opponents could replace {model}. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(_unwritable(folder, error)) from None


def spread(placings: Sequence[Placing]) -> dict[str, Placing]:
    """Picks the weakest, the strongest and the nearest to halfway, from `placings`, best first."""
    hard, *between, easy = placings
    medium = min(between, key=lambda x: abs(x.value - (easy.value + hard.value) / 2))
    return dict(zip(LEVELS, (easy, medium, hard), strict=True))


def write_opponents(
    folder: Path,
    placings: Sequence[Placing],
    contestants: Sequence[PolicyMap],
    teams: Mapping[TeamKey, BehaviorSpec],
) -> dict[str, tuple[Placing, list[Path]]]:
    """Copies the very files that played. Returns each level's placing, and its files."""
    behaviors = {key.behavior: key for key in teams}.values()
    fit = [
        placing
        for placing in placings
        if all(_can_ship(contestants[placing.model].locate(x), teams[x].target) for x in behaviors)
    ]
    if len(fit) < len(LEVELS):
        raise ExportError(
            f"No opponents were written: {len(LEVELS)} models must have a result and be fit to "
            f"ship, and only {len(fit)} are. Compare more."
        )
    levels, written = spread(fit), {}
    for level, placing in levels.items():
        paths = [folder / f"{safe_name(key.behavior)}-{level}.onnx" for key in behaviors]
        try:
            for key, path in zip(behaviors, paths, strict=True):
                write_atomically(path, contestants[placing.model].locate(key).read_bytes())
        except OSError as error:
            raise ExportError(_unwritable(folder, error)) from None
        written[level] = placing, paths
    for lower, higher in itertools.pairwise(LEVELS):
        if levels[higher].model in levels[lower].ties:
            logger.warning(
                "The %s and the %s opponent cannot be told apart. Play more --episodes, or compare "
                "earlier checkpoints too.",
                lower,
                higher,
            )
    return written


def _can_ship(path: Path, target: ExportTarget) -> bool:
    """Whether a model is an ONNX file that the game's Unity package, if any, would play right."""
    if path.is_dir():
        faults = ["It is a SavedModel."]
    elif target.is_unity:
        model = read_onnx(path)
        recorded = recorded_metadata(model, path)
        faults = check_for_unity(model).problems
        faults = faults or package_faults(model, recorded[1] if recorded else None).get(target, [])
    else:
        faults = []
    if faults:
        logger.warning("%s is passed over as an opponent. %s", path, " ".join(faults))
    return not faults


def _unwritable(folder: Path, error: OSError) -> str:
    return (
        f"--opponents: cannot write in {folder}: {error.strerror or error}. Choose another folder."
    )
