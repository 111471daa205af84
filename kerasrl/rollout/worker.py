"""Plays one environment as a request says, for training and for evaluation alike."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from time import perf_counter

import attrs
import numpy as np

from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.data.trajectories import Episodes, Trajectories
from kerasrl.envs.protocol import Actions, Environment, Exchange, Records
from kerasrl.rollout.agent_table import Numbers
from kerasrl.rollout.choices import ActingPolicy, UniformPolicy
from kerasrl.rollout.graph_policy import GraphPolicy
from kerasrl.rollout.requests import Rollout, RolloutRequest
from kerasrl.rollout.team_actor import TeamActor
from kerasrl.settings import Sampler
from kerasrl.system.statistics import Aggregation, Statistic

NOISE_STREAM = 1  # keeps our random numbers apart from those of a game with the same seed
MAX_EARLY_RECORDS = 1000  # that are kept of a team which has yet to decide

Watcher = Callable[[Exchange, Mapping[TeamKey, Actions]], None]


class Worker:
    """The Controller of one environment, for as long as that lives.

    Args:
        launch: Differs between all workers of a run, and after each restart.
        watch: Is shown each exchange with its answer, before the environment moves on.

    Attributes:
        exchanges: How many it has seen. Other threads watch this for signs of life.
        latest_exchange: After a collect, the one at which the environment is paused.
    """

    def __init__(
        self,
        environment: Environment,
        *,
        worker_id: int = 0,
        seed: int = 0,
        launch: int = 0,
        watch: Watcher | None = None,
    ) -> None:
        self.exchanges = 0
        self.latest_exchange = Exchange({})
        self._environment = environment
        self._watch = watch
        self._worker_id = worker_id
        # A game's seed is the run's plus the worker's id, which the next run seed would repeat.
        self._rng = np.random.default_rng([seed % 2**64, NOISE_STREAM, worker_id])
        self._numbers = Numbers(launch)
        self._request = RolloutRequest()
        self._parameters: dict[str, Sampler] = {}
        self._teams: dict[TeamKey, TeamActor] = {}
        self._graphs: dict[TeamKey, GraphPolicy] = {}
        self._idle_teams: dict[TeamKey, TeamActor] = {}  # scored, though they have never decided
        self._unlisted: dict[TeamKey, Records] = {}  # all from the paused exchange
        self._early: dict[TeamKey, deque[Records]] = {}
        self._has_run = False
        self._interrupted = False
        self._statistics: list[Statistic] = []
        self._decisions = 0
        self._acting_seconds = 0.0

    def collect(self, request: RolloutRequest) -> Rollout:
        """Plays until one of the request's limits is reached."""
        started = perf_counter()
        self._decisions, self._acting_seconds = 0, 0.0
        self._follow(request)
        run_started = perf_counter()
        has_news = self._unlisted or (request.scoring and self._has_ended_episodes())
        if not has_news and not self._interrupted:
            self._has_run = True
            self._environment.run(self)
        self._interrupted = False
        return self._deliver(started, perf_counter() - run_started - self._acting_seconds)

    def deliver_rest(self) -> Rollout:
        """Returns all steps and ended episodes not yet returned, after the Editor stopped."""
        for team in self._teams.values():
            team.catch_up()
            if team.segmenter:
                team.segmenter.cut_all()
        return attrs.evolve(self._deliver(perf_counter(), 0.0), under_way={}, editor_stopped=True)

    def interrupt(self) -> None:
        """Makes the current or the next `collect` return soon. Safe in a signal handler."""
        self._interrupted = True
        self._environment.interrupt()

    def close(self) -> None:
        self._environment.close()

    def observe(self, exchange: Exchange) -> bool:
        started = perf_counter()
        self.catch_up()
        self.exchanges += 1
        self.latest_exchange = exchange
        self._statistics += exchange.statistics
        go_on = not self._interrupted and self._decisions < self._request.max_decisions
        for key, records in exchange.records.items():
            team = self._teams.get(key) or self._meet(key, records)
            if team is None:
                go_on = go_on and key not in self._unlisted
                continue
            before = team.segmenter.finished_steps if team.segmenter else 0
            team.observe(records, self.exchanges)
            if team.segmenter and team.segmenter.finished_steps != before:
                go_on = go_on and not self._is_budget_met(key.behavior)
        self._acting_seconds += perf_counter() - started
        return go_on and not (self._request.scoring and self._has_ended_episodes())

    def decide(self, exchange: Exchange) -> Mapping[TeamKey, Actions]:
        started = perf_counter()
        answers, decisions = {}, 0
        for key in exchange.records:
            actions = self._teams[key].decide() if key in self._teams else None
            if actions is not None:
                answers[key] = actions
                decisions += len(actions.discrete)
        self._decisions += decisions or 1  # or a game in which nobody decides would never pause
        self._acting_seconds += perf_counter() - started
        if self._watch:
            self._watch(exchange, answers)
        return answers

    def catch_up(self) -> None:
        """Books the latest exchange, where its answer did not have to wait for that."""
        for team in (*self._teams.values(), *self._idle_teams.values()):
            team.catch_up()

    def _follow(self, request: RolloutRequest) -> None:
        if request.parameters != self._parameters:
            self._parameters = dict(request.parameters)
            self._environment.set_parameters(request.parameters)
        if request.resets > self._request.resets and self._has_run:
            self._environment.reset()
            self._unlisted.clear()
            for team in self._teams.values():
                team.reset()
        self._request = request

        for key, team in self._teams.items():
            self._instruct(key, team)
        for key, records in list(self._unlisted.items()):
            if new_team := self._add_team(key, records.spec):
                new_team.observe(self._unlisted.pop(key), self.exchanges)

    def _instruct(self, key: TeamKey, team: TeamActor) -> None:
        team.episodes.set_context(self._request.context)
        if request := self._request.teams.get(key):
            self._graphs[key].load(request.weights, request.normalizer)
            team.follow(request, self._request.plans[key.behavior])

    def _meet(self, key: TeamKey, records: Records) -> TeamActor | None:
        """Returns the actor for a team that has not played yet, or None if it must wait."""
        if team := self._add_team(key, records.spec):
            return team
        if records.num_ended < len(records.agent_ids):
            self._unlisted[key] = records
        elif not self._request.scoring:
            # It may never decide, and a trainer for it would then never finish.
            self._early.setdefault(key, deque(maxlen=MAX_EARLY_RECORDS)).append(records)
        elif key not in self._idle_teams:
            unasked = UniformPolicy(records.spec, 0, self._rng)
            self._idle_teams[key] = self._make_actor(key, records.spec, unasked, self._rng)
        return None if key in self._unlisted else self._idle_teams.get(key)

    def _add_team(self, key: TeamKey, spec: BehaviorSpec) -> TeamActor | None:
        request = self._request
        if key not in request.teams and key not in request.policies:
            return None
        rng = self._rng.spawn(1)[0]
        if key in request.teams:
            self._graphs[key] = GraphPolicy(key.behavior, spec, request.plans[key.behavior], rng)
        policy = self._graphs.get(key) or request.policies[key]
        self._teams[key] = team = self._make_actor(key, spec, policy, rng)
        self._idle_teams.pop(key, None)
        for walkovers in self._early.pop(key, ()):
            team.observe(walkovers, self.exchanges)
        return team

    def _make_actor(
        self, key: TeamKey, spec: BehaviorSpec, policy: ActingPolicy, rng: np.random.Generator
    ) -> TeamActor:
        team = TeamActor(
            key,
            spec,
            policy,
            worker_id=self._worker_id,
            scoring=self._request.scoring,
            numbers=self._numbers,
            rng=rng,
        )
        self._instruct(key, team)
        return team

    def _has_ended_episodes(self) -> bool:
        teams = (self._teams | self._idle_teams).values()
        return any(team.episodes.has_ended_episodes for team in teams)

    def _is_budget_met(self, behavior: str) -> bool:
        if behavior not in self._request.step_budgets:
            return False
        steps = 0
        for key, team in self._teams.items():
            if key.behavior == behavior and team.segmenter:
                steps += team.segmenter.finished_steps
        return steps >= self._request.step_budgets[behavior]

    def _deliver(self, started: float, game_seconds: float) -> Rollout:
        tables: dict[str, list[Trajectories]] = defaultdict(list)
        results: dict[str, list[Episodes]] = defaultdict(list)
        versions: dict[str, int] = {}
        decisions, entropies = {}, {}
        teams = self._teams | self._idle_teams
        for key, team in teams.items():
            team.catch_up()
            if team.segmenter and (taken := team.segmenter.take()):
                table, version = taken
                tables[key.behavior].append(table)
                versions[key.behavior] = min(version, versions.get(key.behavior, version))
            if episodes := team.episodes.take_ended():
                results[key.behavior].append(episodes)
            if len(each := team.take_entropies()):
                decisions[key], entropies[key] = len(each), float(each.mean(dtype=np.float64))

        statistics, self._statistics = self._statistics, []
        if self._worker_id != 0:  # The latest of several games' values would jump between them.
            statistics = [s for s in statistics if s.aggregation != Aggregation.LATEST]
        return Rollout(
            worker_id=self._worker_id,
            context=self._request.context,
            new_teams={key: records.spec for key, records in self._unlisted.items()},
            new_agents={
                key: len(records.agent_ids) - records.num_ended
                for key, records in self._unlisted.items()
            },
            trajectories={name: Trajectories.concatenate(parts) for name, parts in tables.items()},
            episodes={name: Episodes.concatenate(parts) for name, parts in results.items()},
            under_way={key: team.episodes.under_way() for key, team in teams.items()},
            decisions=decisions,
            entropies=entropies,
            policy_versions=versions,
            statistics=statistics,
            seconds={"game": game_seconds, "acting": perf_counter() - started - game_seconds},
        )
