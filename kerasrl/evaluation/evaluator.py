"""Plays the policies of a run in a game of its own, while the run goes on.

The game and the policies run in a worker's process. The thread here only keeps the score.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from pathlib import Path
from typing import NamedTuple

import attrs

from kerasrl.data.scores import FEWEST_SAMPLES, Score, is_at_least
from kerasrl.data.specs import TeamKey
from kerasrl.envs.kinds import with_absolute_player
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import EnvCrashError, EnvError
from kerasrl.evaluation.episodes import Collect, EvaluationRun, play_evaluation
from kerasrl.rollout.remote_pool import RemotePool
from kerasrl.rollout.requests import BehaviorPlan, Pool, Rollout, RolloutRequest, TeamRequest
from kerasrl.rollout.subprocesses import Subprocesses
from kerasrl.settings import RunSettings
from kerasrl.system.background import Executor


class EvaluationJob(NamedTuple):
    """One behavior to score, with every behavior's policy as it is at one moment.

    Attributes:
        sides: In self-play, the behavior's teams. It plays for each in turn,
        rivals: while the other teams of these behaviors act at random.
        level: A score that reaches this would be a best or meet the target. If it has too few
            episodes to stand out from luck, more are played.
    """

    behavior: str
    plans: Mapping[str, BehaviorPlan]
    policies: Mapping[str, TeamRequest]
    sides: Sequence[int] = ()
    rivals: Collection[str] = ()
    level: float = math.inf


class Evaluator:
    """Plays evaluation jobs. Its game starts with the first job, and again after a failure.

    The game takes the id, and so the port and the seed, after training's `last_worker`.
    """

    def __init__(self, run: RunSettings, last_worker: EnvRecipe) -> None:
        assert run.evaluation
        self.settings = run.evaluation
        self._parameters = self.settings.parameters(run.environment_parameters)
        environment = with_absolute_player(self.settings.environment(run.env_settings))
        self._recipe = attrs.evolve(
            last_worker,
            # A game that is started again in the middle would lose a sample's long episodes.
            settings=attrs.evolve(environment, max_lifetime_restarts=0),
            worker_id=last_worker.worker_id + 1,
            seed=(last_worker.seed + 1) % 2**31,
            directory=Path.cwd(),
            factory=None if self.settings.env_path else last_worker.factory,
        )
        self._thread = Executor("evaluation")
        self._is_closed = False
        # The rest belongs to the thread.
        self._pool: Pool | None = None
        self._teams: set[TeamKey] = set()
        self._resets = 0

    def submit(self, job: EvaluationJob) -> Future[EvaluationRun]:
        return self._thread.submit(self._evaluate, job)

    def close(self) -> None:
        """Gives up what is under way, and ends the game. May be called twice."""
        self._is_closed = True
        if pool := self._pool:
            pool.interrupt()
        self._thread.close()
        self._end_game()

    def _evaluate(self, job: EvaluationJob) -> EvaluationRun:
        evaluation = EvaluationRun()
        try:
            self._play(job, evaluation)
            while len(evaluation) and _may_be_luck(evaluation.score(), job.level):
                count = len(evaluation)
                if len(self._play(job, evaluation)) == count:
                    break
        except Exception as error:
            self._end_game()
            # The same seed might fail in the same place.
            self._recipe = attrs.evolve(self._recipe, seed=(self._recipe.seed + 1) % 2**31)
            if isinstance(error.__cause__, EnvCrashError):
                raise error.__cause__ from None  # Without the advice on training's restarts.
            raise
        if not len(evaluation):
            raise EnvError(f"'{job.behavior}' played no episode in the evaluation's game.")
        return evaluation

    def _play(self, job: EvaluationJob, evaluation: EvaluationRun) -> EvaluationRun:
        sides: Sequence[int | None] = [*job.sides] or [None]
        for side in sides:
            play_evaluation(
                functools.partial(self._reset, job, side),
                self._recipe.settings,
                is_scored=functools.partial(self._is_scored, job, side),
                episodes=math.ceil(self.settings.episodes / len(sides)),
                max_length=self.settings.max_episode_steps,
                evaluation=evaluation,
                is_first=self._pool is None,
            )
        return evaluation

    def _reset(self, job: EvaluationJob, side: int | None) -> Collect:
        if self._pool is None:
            host = Subprocesses(self._recipe.directory)
            self._pool, self._teams = RemotePool([self._recipe], host, threaded=False), set()
        self._resets += 1
        sample = self.settings.sample
        draws = self._recipe.kind.exports_for_unity if sample is None else sample
        plans = {
            name: attrs.evolve(plan, deterministic=plan.deterministic or not draws)
            for name, plan in job.plans.items()
        }
        return functools.partial(self._collect, self._pool, job._replace(plans=plans), side)

    def _collect(self, pool: Pool, job: EvaluationJob, side: int | None, decisions: int) -> Rollout:
        plans, teams = {}, {}
        for key in self._teams:
            name = self._trained_as(job, key)
            is_random = side not in (None, key.team) and name in job.rivals
            plans[key.behavior] = job.plans[name]
            policy = job.policies[name]
            teams[key] = TeamRequest(
                weights=policy.weights,
                normalizer=policy.normalizer,
                record=False,
                exploration=float(is_random),
            )
        request = RolloutRequest(
            plans=plans,
            teams=teams,
            parameters=self._parameters,
            max_decisions=decisions,
            resets=self._resets,
            scoring=True,
        )
        while not self._is_closed:
            for rollout in pool.collect(request):
                self._teams.update(rollout.new_teams)
                return rollout
        raise CancelledError

    def _is_scored(self, job: EvaluationJob, side: int | None, key: TeamKey) -> bool:
        is_own = key.behavior == job.behavior or self._recipe.kind.has_one_behavior
        return is_own and side in (None, key.team)

    def _trained_as(self, job: EvaluationJob, key: TeamKey) -> str:
        """Returns a team's behavior in training. A Gymnasium id may be another here than there."""
        if key.behavior in job.plans:
            return key.behavior
        if self._recipe.kind.has_one_behavior:
            return job.behavior
        raise EnvError(
            f"The evaluation's game has the behavior '{key.behavior}', but training has only "
            f"{', '.join(map(repr, job.plans))}. Give both games the same behavior names."
        )

    def _end_game(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()


def _may_be_luck(score: Score, level: float) -> bool:
    return is_at_least(score.mean, level) and score.samples < FEWEST_SAMPLES
