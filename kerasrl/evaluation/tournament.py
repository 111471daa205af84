"""Lets several models take turns in one session of a game."""

import functools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import attrs

from kerasrl.acting.orders import Delivery, Orders
from kerasrl.acting.worker import Worker
from kerasrl.envs.protocol import Environment
from kerasrl.errors import ConfigError, ModelError
from kerasrl.evaluation.heats import Collect, Heat, play_heat
from kerasrl.evaluation.lineup import Lineup, team_label
from kerasrl.evaluation.model_policy import ModelPolicy
from kerasrl.evaluation.ranking import Measure, Ranking, rank_by_rating, rank_by_reward
from kerasrl.evaluation.ratings import Match
from kerasrl.settings import EnvSettings
from kerasrl.settings.env_kinds import find_kind
from kerasrl.spaces.specs import BehaviorSpec, TeamKey

logger = logging.getLogger(__name__)

FIRST_PASS_SHARE = 0.2
"""Every model plays this much before any plays the rest, so that an early stop ranks them all."""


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


class _Fixture(NamedTuple):
    """`first` plays for the lowest team, and `second` for any other."""

    first: int
    second: int
    episodes: int


class Tournament:
    """Call `play`. However that ends, `ranking` holds the heats that were played out.

    Args:
        background: Plays the teams that are not contested, the same for every contestant.

    Attributes:
        contested: The game's teams that the contestants play.
        cut: How many episodes were counted before they had ended.
    """

    def __init__(
        self, contestants: Sequence[Lineup], background: Lineup, rules: Rules, game: EnvSettings
    ) -> None:
        self.contested: dict[TeamKey, BehaviorSpec] = {}
        self.measure: Measure = rules.measure or "reward"
        self.sample = bool(rules.sample)
        self.cut = 0
        self.contestants, self._background = contestants, background
        self._rules, self._kind = rules, find_kind(game.env_path)
        self._play_heat = functools.partial(
            play_heat, kind=self._kind, num_areas=game.num_areas, max_length=rules.max_length
        )
        self._seen: set[TeamKey] = set()
        self._policies: dict[tuple[Lineup, TeamKey], ModelPolicy] = {}
        self._heats: defaultdict[int, Heat] = defaultdict(Heat)
        self._matches: list[Match] = []

    def play(
        self, environment: Environment, on_progress: Callable[[float], None] = lambda share: None
    ) -> None:
        self._scout(environment)
        side = min(key.team for key in self.contested)
        count, episodes = len(self.contestants), self._rules.episodes
        fixtures = (_round_robin if self.measure == "rating" else _two_passes)(count, episodes)
        total, done = sum(fixture.episodes for fixture in fixtures), 0
        for first, second, wanted in fixtures:

            def show(share: float, done: int = done, wanted: int = wanted) -> None:
                on_progress((done + share * wanted) / total)

            heat = self._play_heat(
                self._seating(environment, first, second, side),
                is_scored=self._is_contested,
                episodes=wanted,
                on_progress=show,
            )
            done += wanted
            self.cut += heat.cut
            if self.measure == "reward":
                self._heats[first] += heat
            elif len(heat) and (points := heat.points(side)):
                self._matches.append(Match(first, second, *points))

    def ranking(self) -> Ranking:
        is_rated = self.measure == "rating"
        return rank_by_rating(self._matches) if is_rated else rank_by_reward(self._heats)

    def _scout(self, environment: Environment) -> None:
        """Plays one episode, since only the game knows its teams, and settles the open rules."""
        rules = self._rules
        self.sample = rules.sample is not False
        self._play_heat(
            self._seating(environment, 0, 0, 0),
            is_scored=lambda key: self._is_contested(key) or not self.contested,
            episodes=1,
            is_first=True,
        )
        self._check_teams()
        has_sides = len({key.team for key in self.contested}) > 1
        if rules.measure == "rating" and not has_sides:
            raise ConfigError(
                "--by rating needs two teams for the models to play, but they have only "
                f"{_listed(self.contested)}. Give the sides different team ids, or use --by reward."
            )
        self.measure = rules.measure or ("rating" if has_sides else "reward")
        if rules.sample is None:
            # Unity draws by default, and two models that do not would play one game over and over.
            self.sample = self._kind.exports_for_unity or self.measure == "rating"
        for lineup in self.contestants:  # One that does not fit is refused now, not in an hour.
            for key, spec in self.contested.items():
                self._policy(lineup, key, spec)
        for policy in self._policies.values():
            policy.sample = self.sample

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
                f"{_listed(self._seen)}: leave one of them out."
            )
        for name in self._background.unused:
            logger.warning(
                "--model-for %s matched no team. Name one of %s.", name, _listed(self._seen)
            )

    def _seating(
        self, environment: Environment, first: int, second: int, side: int
    ) -> Callable[[], Collect]:
        def reset() -> Collect:
            # A new worker, as models may differ in their memory and their order of sensors.
            environment.reset()
            worker = Worker(environment)
            policies: dict[TeamKey, ModelPolicy] = {}

            def collect(decisions: int) -> Delivery:
                orders = Orders(policies=policies, max_decisions=decisions, scoring=True)
                delivery = worker.collect(orders)
                for key, spec in delivery.new_teams.items():
                    lineup = self.contestants[first if key.team == side else second]
                    policies[key] = self._policy(self._meet(key, spec) or lineup, key, spec)
                return delivery

            return collect

        return reset

    def _meet(self, key: TeamKey, spec: BehaviorSpec) -> Lineup | None:
        """The background, if the team is not contested."""
        self._seen.add(key)
        if not self._is_contested(key):
            return self._background
        self.contested[key] = spec
        behaviors = sorted({other.behavior for other in self.contested})
        is_unclear = len(behaviors) > 1 and not self._rules.behaviors
        if is_unclear and any(lineup.is_one_file for lineup in self.contestants):
            raise ConfigError(
                f"The game has the behaviors {', '.join(behaviors)}, but a file holds one model. "
                "Name the behavior to compare with --behavior, and a model for each other one "
                "with --model-for."
            )
        return None

    def _is_contested(self, key: TeamKey) -> bool:
        named = self._rules.behaviors
        return (not named or key.behavior in named) and not self._background.has_chosen(key)

    def _policy(self, lineup: Lineup, key: TeamKey, spec: BehaviorSpec) -> ModelPolicy:
        if (lineup, key) not in self._policies:
            model = lineup(key)
            try:
                policy = ModelPolicy(key.behavior, spec, model, sample=self.sample)
            except ModelError as error:
                raise ModelError(f"{lineup.locate(key)}: {error}") from None
            self._policies[lineup, key] = policy
        return self._policies[lineup, key]


def _two_passes(models: int, episodes: int) -> list[_Fixture]:
    early = math.ceil(FIRST_PASS_SHARE * episodes)
    passes = filter(None, (early, episodes - early))
    return [_Fixture(model, model, count) for count in passes for model in range(models)]


def _round_robin(models: int, games: int) -> list[_Fixture]:
    """Neighbors meet first, so that all who have played are linked whenever play stops."""
    each = math.ceil(games / (2 * (models - 1)))
    pairs = [(low, low + gap) for gap in range(1, models) for low in range(models - gap)]
    return [_Fixture(*sides, each) for pair in pairs for sides in (pair, pair[::-1])]


def _listed(teams: Collection[TeamKey]) -> str:
    return ", ".join(map(team_label, sorted(teams)))
