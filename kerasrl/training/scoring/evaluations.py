"""The `evaluation` section: which policy is evaluated when, and who hears of the result.

A policy is saved as it is handed over. So if it turns out the best, the checkpoint that becomes
the best holds the very weights that were played, however far training has come since.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from kerasrl.background import wait_for
from kerasrl.errors import KerasRLError
from kerasrl.evaluation.evaluator import Evaluator, Request
from kerasrl.evaluation.heats import Heat
from kerasrl.training.registry import BehaviorRegistry
from kerasrl.training.reports import Reports
from kerasrl.training.saving import Saver
from kerasrl.training.scoring.judge import Judge, Record
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)


class _UnderWay(NamedTuple):
    trainer: Trainer
    step: int
    is_trained: bool
    is_saved: bool
    heat: Future[Heat]


class Evaluations:
    """One at a time. Training never waits: what fell due meanwhile yields to the newest policy."""

    def __init__(
        self,
        evaluator: Evaluator,
        registry: BehaviorRegistry,
        judge: Judge,
        saver: Saver,
        reports: Reports,
    ) -> None:
        self._evaluator = evaluator
        self._registry = registry
        self._judge = judge
        self._saver = saver
        self._reports = reports
        self._under_way: _UnderWay | None = None
        self._steps: dict[str, int] = {}  # Of each behavior's latest, the longest ago first.
        self._last_failure = ""
        self._has_warned_of_cuts = False

    def advance(self) -> None:
        """Takes a result that has come, and starts what is due. Call it between rounds."""
        if self._under_way and self._under_way.heat.done():
            self._conclude(self._under_way)
        if not self._under_way:
            interval = self._evaluator.settings.interval
            for trainer in self._unevaluated():
                is_due = trainer.step // interval > self._last_step(trainer) // interval
                if is_due or not trainer.is_training:
                    return self._start(trainer)

    def finish(self, should_stop: Callable[[], bool]) -> None:
        """Waits until each behavior's last policy is evaluated, unless the run is told to stop."""
        if self._under_way and not should_stop():
            if self._unevaluated():
                self._saver.save_unnumbered()  # The wait may be long.
            logger.info("Training is over. Waiting for the last evaluation; Ctrl-C skips it.")
        while self._under_way and not should_stop():
            if wait_for([self._under_way.heat], should_stop=should_stop):
                self.advance()
        if self._under_way and self._under_way.heat.done():
            self._conclude(self._under_way)

    def _unevaluated(self) -> list[Trainer]:
        """Those that have learned since, in the order in which they have waited."""
        turns = {name: turn for turn, name in enumerate(self._steps)}
        trainers = sorted(self._registry.trainers.values(), key=lambda x: turns.get(x.name, -1))
        return [x for x in trainers if x.step > self._last_step(x) and not x.has_reached_target]

    def _last_step(self, trainer: Trainer) -> int:
        return self._steps.get(trainer.name, trainer.first_step)

    def _start(self, trainer: Trainer) -> None:
        name, trainers, self_play = trainer.name, self._registry.trainers, self._registry.self_play
        request = Request(
            name,
            plans={other: x.plan() for other, x in trainers.items()},
            policies={other: x.team_orders() for other, x in trainers.items()},
            sides=self_play.teams_of(name),
            rivals=set(self_play.leagues),
            target=trainer.settings.target_reward if trainer.is_training else None,
        )
        self._steps.pop(name, None)
        self._steps[name] = trainer.step
        heat = self._evaluator.submit(request)
        is_saved = self._saver.save_unnumbered(held=name)
        self._under_way = _UnderWay(trainer, trainer.step, trainer.updates > 0, is_saved, heat)

    def _conclude(self, evaluation: _UnderWay) -> None:
        self._under_way = None
        trainer, step = evaluation.trainer, evaluation.step
        if error := evaluation.heat.exception():
            return self._report_failure(evaluation, error)
        heat = evaluation.heat.result()
        reward, length = heat.score(), float(heat.episodes().lengths.mean())
        judge, record = self._judge, Record("evaluation", reward, step)
        is_best = (
            evaluation.is_trained
            and evaluation.is_saved
            and judge.is_new_best(trainer.name, record)
            and self._saver.make_held_best(trainer.name, judge.stored(trainer.name, record))
        )
        if is_best:
            judge.records[trainer.name] = record
        logger.info(
            "%s. Evaluation of step %d: mean reward %.3f%s, mean length %.1f, over %d episodes.%s",
            trainer.name,
            step,
            reward.mean,
            " (95% interval {:.3f} to {:.3f})".format(*reward.interval) if reward.interval else "",
            length,
            len(heat),
            " The best so far." if is_best else "",
        )
        scalars = {f"Evaluation/{tag}": x for tag, x in heat.game_statistics().items()} | {
            "Evaluation/Mean Reward": reward.mean,
            "Evaluation/Standard Error": reward.error,
            "Evaluation/Episode Length": length,
        }
        self._reports.add_evaluation(trainer.name, step, scalars)
        judge.consider_target(trainer, reward)
        self._last_failure = ""
        if heat.cut and not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True
            logger.warning(
                "%d of these episodes had not ended after evaluation.max_episode_steps, and count "
                "as far as they had come. If they need longer, raise that.",
                heat.cut,
            )

    def _report_failure(self, evaluation: _UnderWay, error: BaseException) -> None:
        cause = "The cause is the same as before." if str(error) == self._last_failure else error
        self._last_failure = str(error)
        logger.error(
            "The evaluation of '%s' at step %d failed. Training goes on, but only an evaluation "
            "can find a best model or reach target_reward. The next starts its game anew.\n%s",
            evaluation.trainer.name,
            evaluation.step,
            cause,
            exc_info=None if isinstance(error, KerasRLError) else error,
        )
