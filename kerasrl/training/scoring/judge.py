"""The one place that decides which policy is a behavior's best, and whether it is good enough.

It goes by training's scores, or by evaluations where the run has them. Saving is told the result.
"""

import logging
import math
from collections.abc import Mapping
from typing import Any, Protocol

import attrs

from kerasrl.checkpoints.checkpoint import BehaviorState, SavedBehavior, open_checkpoint
from kerasrl.checkpoints.documents import DamagedError
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.store import CheckpointStore
from kerasrl.settings import BehaviorSettings
from kerasrl.training.scoring.plateau import PlateauWatch

logger = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class Score:
    """How good a behavior's present policy is.

    Attributes:
        reward: Per episode, own and group reward together.
        rating: In self-play, where it takes the place of the reward in choosing the best.
        is_trained: False if it was earned before the first update.
    """

    reward: float | None = None
    rating: float | None = None
    is_trained: bool = True


class Candidate(Protocol):
    """What the judge needs of a trainer."""

    name: str
    settings: BehaviorSettings
    step: int
    reward_at_target: float | None
    has_plateaued: bool

    @property
    def is_training(self) -> bool: ...


class Judge:
    """Holds the score that each behavior has to match on its present task.

    Args:
        by_evaluation: Training's scores then tell only a plateau.

    Attributes:
        winners: The behaviors whose present policy is their best. They must be saved before they
            learn on, and then `note_save` called.
    """

    def __init__(self, *, by_evaluation: bool = False) -> None:
        self._by_evaluation = by_evaluation
        self.winners: dict[str, Score] = {}
        self._records: dict[str, Score] = {}
        self._plateaus = PlateauWatch()

    def consider(
        self, candidate: Candidate, score: Score, *, by_rating: bool, is_last_lesson: bool
    ) -> None:
        """Takes the present policy's score in training."""
        if not self._by_evaluation:
            if self.is_new_best(candidate.name, score, by_rating=by_rating):
                self.winners[candidate.name] = score
            if is_last_lesson:
                self.consider_target(candidate, score)
        if is_last_lesson and candidate.is_training and not by_rating:
            self._plateaus.add(candidate, score.reward)

    def is_new_best(self, name: str, score: Score, *, by_rating: bool = False) -> bool:
        """A tie goes to the later policy, which has learned from more."""
        record = self._records.get(name, Score())
        if by_rating:
            is_best = _matches(score.rating, record.rating)
        else:
            is_best = _matches(score.reward, record.reward if record.rating is None else None)
        return is_best and score.is_trained

    def consider_target(self, candidate: Candidate, score: Score) -> None:
        """Takes a score on the task that `target_reward` is meant for."""
        target = candidate.settings.target_reward
        if candidate.is_training and meets_target(score.reward, target):
            logger.info("'%s' has reached its target_reward of %g.", candidate.name, target)
            candidate.reward_at_target = score.reward

    def note_best(self, name: str, score: Score) -> None:
        """An evaluated checkpoint has been made the best."""
        self._records[name] = score

    def note_save(self, *, has_worked: bool) -> None:
        """A policy that could not be saved sets no record, as it is about to be lost."""
        if has_worked:
            self._records |= self.winners
        self.winners = {}

    def note_new_lesson(self) -> None:
        """Evaluations play the last lessons all along, so their record stands."""
        if self._by_evaluation:
            self._plateaus.start_anew()
        else:
            self.start_anew()

    def start_anew(self, behavior: str | None = None) -> None:
        """The task has changed, for one behavior or all. The best stays until the next score."""
        self._plateaus.start_anew(behavior)
        for scores in self._records, self.winners:
            for name in [name for name in scores if behavior in (None, name)]:
                del scores[name]

    def stamp(self, name: str, state: BehaviorState) -> BehaviorState:
        """Gives a winner's state its score, for `saved_score` to read."""
        if name not in self.winners:
            return state
        score = self.winners[name]
        stored = {"reward": state.reward if score.reward is None else score.reward}
        counters = {**state.counters, "score": stored | {"rating": score.rating}}
        return attrs.evolve(state, counters=counters)

    def save(self) -> dict[str, Any]:
        scores = (self._records | self.winners).items()
        return {
            "best_rewards": {name: x.reward for name, x in scores if x.rating is None},
            "best_ratings": {name: x.rating for name, x in scores if x.rating is not None},
            "plateaus": self._plateaus.save(),
        }

    def restore(self, saved: Mapping[str, Any], folder: RunFolder, store: CheckpointStore) -> None:
        """After a return to an earlier save, the checkpoint that set a record may be gone.

        The record is then no higher than the best checkpoint that is left. An evaluation's result
        comes after its save, so there that checkpoint alone tells the record.
        """
        self._plateaus.restore(saved.get("plateaus", {}))
        for measure in "reward", "rating":
            for name, record in saved.get(f"best_{measure}s", {}).items():
                kept = best_score(folder, store, name)
                if kept and kept.is_trained and (value := getattr(kept, measure)) is not None:
                    lowest = value if self._by_evaluation else min(record, value)
                    self._records[name] = Score(**{measure: lowest})


def meets_target(reward: float | None, target: float | None) -> bool:
    return target is not None and _matches(reward, target)


def saved_score(saved: SavedBehavior) -> Score:
    """What made a checkpoint the best. One that holds no score went by its summary."""
    score = saved.counters.get("score", {"reward": saved.reward})
    is_trained = (saved.counters.get("learner") or {}).get("updates") != 0
    return Score(reward=score["reward"], rating=score.get("rating"), is_trained=is_trained)


def best_score(folder: RunFolder, store: CheckpointStore, behavior: str) -> Score | None:
    """That of the behavior's best checkpoint, if it has one that opens."""
    entry = store.best(behavior)
    try:
        return saved_score(open_checkpoint(entry.path(folder.path))) if entry else None
    except DamagedError:
        return None


def _matches(value: float | None, record: float | None) -> bool:
    """Means of one reward over different numbers of episodes differ by rounding, and yet tie."""
    if value is None or not math.isfinite(value):
        return False
    return record is None or value >= record or math.isclose(value, record)
