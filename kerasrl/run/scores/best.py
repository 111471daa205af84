"""Decides a behavior's best policy, whether it meets the target, and when it levels off."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, Literal, Protocol

import attrs
import numpy as np

from kerasrl.data.scores import SUM_ROUNDING, Score, ScoreHistory, is_at_least
from kerasrl.rollout.requests import TeamRequest
from kerasrl.settings import BehaviorSettings
from kerasrl.store.checkpoint import BehaviorState, SavedBehavior, open_checkpoint
from kerasrl.store.folder import RunFolder
from kerasrl.store.formats import DamagedError
from kerasrl.store.manifests import Entry
from kerasrl.store.saves import CheckpointStore

logger = logging.getLogger(__name__)

MIN_SCORES = 12
LEARNED_ERRORS = 5.0
"""The standard errors by which a gain must stand out. Many, as the test is made at every score."""

# Over the later half of the steps, as shares of all that has been gained:
LARGEST_RISE = 0.05
LARGEST_FALL = 0.15  # A run should not end in a dip.

Source = Literal["training", "play", "evaluation", "rating", "validation"]
"""Where a score is from. "play" is a frozen policy's reward, in training's games after its end."""


@attrs.frozen
class Record:
    """The score of the policy at one step.

    Attributes:
        policy: Its weights, if they are at hand for playing it again.
    """

    source: Source
    score: Score
    step: int
    policy: TeamRequest | None = attrs.field(default=None, eq=False)

    @property
    def is_reward(self) -> bool:
        return _measure(self.source) == "reward"

    @property
    def merit(self) -> float:
        """What records are ranked by. A reward loses a standard error, lest luck should win."""
        if self.source == "validation":
            return -self.score.mean
        return self.score.mean - self.is_reward * self.score.error

    def to_json(self) -> dict[str, Any]:
        plain = {"source": self.source, "score": list(self.score), "step": self.step}
        return {"reward": None, "rating": None, _measure(self.source): self.score.mean} | plain

    @staticmethod
    def from_json(data: Mapping[str, Any], step: int) -> "Record | None":
        if "source" in data:
            return Record(data["source"], Score(*data["score"]), data["step"])
        # Earlier releases kept only the mean.
        source: Source = "training" if data.get("rating") is None else "rating"
        mean = data["reward" if source == "training" else "rating"]
        return None if mean is None else Record(source, Score(mean, 0.0, 1, 0), step)


class Candidate(Protocol):
    """What the tracker needs of a trainer."""

    name: str
    settings: BehaviorSettings
    reward_at_target: float | None
    has_plateaued: bool

    @property
    def is_training(self) -> bool: ...


class BestTracker:
    """Holds each behavior's scores on its present task, and the record that it has to match.

    A record is stored in the checkpoint that set it and nowhere else, so no kill can part them.

    Attributes:
        records: Those of the best checkpoints.
        winners: The behaviors whose present policy is their best. They must be saved before they
            learn on, and then `note_save` called.
        picks: The model to ship, as `pick` has described it. It is stored with the final save.
    """

    def __init__(self) -> None:
        self.histories: defaultdict[str, ScoreHistory] = defaultdict(ScoreHistory)
        self.records: dict[str, Record] = {}
        self.winners: dict[str, Record] = {}
        self.picks: dict[str, Mapping[str, Any]] = {}
        self._searches = Counter[str]()  # How often the search for the best has started anew.
        self._announced: set[str] = set()

    def level_to_match(self, name: str, source: Source) -> float:
        """Returns the best's merit, or -inf if there is none in the measure of `source`."""
        best = self.records.get(name)
        return best.merit if best and _measure(best.source) == _measure(source) else -math.inf

    def is_new_best(self, name: str, record: Record) -> bool:
        """Whether `record` matches the best. A tie goes to the later policy."""
        level = self.level_to_match(name, record.source)
        return math.isfinite(record.merit) and is_at_least(record.merit, level)

    def note_save(self, *, has_worked: bool) -> None:
        """Makes the winners the records, unless the save failed and their weights will be lost."""
        if has_worked:
            self.records |= self.winners
        self.winners = {}

    def consider_target(self, candidate: Candidate, evaluated: Score | None = None) -> None:
        """Ends its training if its history, or else an evaluation, has reached `target_reward`."""
        target, history = candidate.settings.target_reward, self.histories[candidate.name]
        if candidate.is_training and target is not None and (evaluated or history).reaches(target):
            logger.info("'%s' has reached its target_reward of %g.", candidate.name, target)
            candidate.reward_at_target = (evaluated or history.scores[-1]).mean

    def consider_plateau(self, candidate: Candidate) -> None:
        """Says once that its score has levelled off, and ends its training if its settings ask."""
        name, settings = candidate.name, candidate.settings
        is_news = settings.algorithm.announces_plateau and name not in self._announced
        # Against an opponent that improves too, a level reward says nothing.
        if settings.self_play or not candidate.is_training:
            return
        if (is_news or settings.stop_on_plateau) and (found := find_plateau(self.histories[name])):
            self._announced.add(name)
            candidate.has_plateaued = settings.stop_on_plateau
            logger.info(
                "The score of '%s' has stopped rising: it has been about %.4g since step %d. %s",
                name,
                *found,
                "Its training ends here, as stop_on_plateau asks."
                if settings.stop_on_plateau
                else "Ctrl-C saves and stops the run, and stop_on_plateau: true would end it here.",
            )

    def start_anew(self, name: str, *, keeps_record: bool = False) -> None:
        """Drops a behavior's scores and its record, as they are of another task."""
        self.histories[name].start_anew()
        self._announced.discard(name)
        if not keeps_record:
            self._searches[name] += 1
            self.records.pop(name, None)
            self.winners.pop(name, None)
            self.picks.pop(name, None)

    def pick(self, name: str, step: int, final: Record | None) -> None:
        """Chooses the model to ship: the final one, unless the best is better beyond luck.

        Args:
            final: What is known of the policy at `step`, where training has ended.
        """
        best, history = self.winners.get(name) or self.records.get(name), self.histories[name]
        chosen = final or best
        if best and final and best.step != step and _is_better(best, final, len(history.scores)):
            chosen = best
        self.picks[name] = {
            "step": step,
            "record": chosen and chosen.to_json(),
            "is_final": chosen is None or chosen.step == step,
            "has_levelled_off": find_plateau(history) is not None,
        }

    def stored(self, name: str, record: Record) -> dict[str, Any]:
        """Returns a record as its checkpoint holds it."""
        return record.to_json() | {"search": self._searches[name]}

    def stamp(self, name: str, state: BehaviorState) -> BehaviorState:
        """Gives a behavior's state its record if it is a winner, and its pick if it has one."""
        counters = dict(state.counters)
        if record := self.winners.get(name):
            summary = {} if record.is_reward else {"reward": state.reward}
            counters["score"] = self.stored(name, record) | summary
        if (pick := self.picks.get(name)) and pick["step"] == state.step:
            counters["pick"] = pick
        return attrs.evolve(state, counters=counters)

    def save(self) -> dict[str, Any]:
        scoring = {
            "histories": {name: history.save() for name, history in self.histories.items()},
            "searches": dict(self._searches),
            "announced": sorted(self._announced),
        }
        return {"scoring": scoring}

    def restore(
        self,
        run_state: Mapping[str, Any],
        behaviors: Mapping[str, SavedBehavior],
        folder: RunFolder,
        store: CheckpointStore,
    ) -> None:
        saved = run_state.get("scoring") or _upgraded(run_state, behaviors)
        self.histories |= {name: ScoreHistory.restore(x) for name, x in saved["histories"].items()}
        self._searches, self._announced = Counter(saved["searches"]), set(saved["announced"])
        self.picks = {
            name: x.counters["pick"] for name, x in behaviors.items() if "pick" in x.counters
        }
        for name in behaviors:
            best = open_entry(folder, store.best(name))
            if best and best.score.get("search", 0) == self._searches[name]:
                is_trained = (best.counters.get("learner") or {}).get("updates") != 0
                if is_trained and (record := Record.from_json(best.score, best.step)):
                    self.records[name] = record


def has_levelled_off(steps: np.ndarray, scores: np.ndarray) -> bool:
    """Whether the scores rose clearly, and then hardly moved for the later half of their steps.

    Only ratios of differences count, so neither the rewards' scale nor their offset matters.
    """
    is_late = steps >= (steps[0] + steps[-1]) / 2
    late = scores[is_late]
    if len(scores) < MIN_SCORES or len(late) < MIN_SCORES // 2:
        return False
    # Differences between neighbors measure the noise, whatever slow trend lies under it.
    noise = max(math.sqrt(np.mean(np.diff(late) ** 2) / 2), SUM_ROUNDING * abs(late.mean()))

    # A quick learner's start is its first score alone. A slow one's is the mean of many.
    counts = np.arange(1, len(scores) // 4 + 1)
    gains = late.mean() - np.cumsum(scores)[: len(counts)] / counts
    is_clear = gains > LEARNED_ERRORS * noise * np.sqrt(1 / counts + 1 / len(late))
    if not is_clear.any():
        return False
    gain = gains[is_clear].max()

    # The least-squares line through the later half, and the standard error of its rise.
    times = (steps[is_late] - steps[is_late].mean()) / ((steps[-1] - steps[0]) / 2)
    rise = times @ (late - late.mean()) / (times @ times)
    error = noise / math.sqrt(times @ times)
    return bool(-LARGEST_FALL * gain <= rise and rise + 2 * error <= LARGEST_RISE * gain)


def find_plateau(history: ScoreHistory) -> tuple[float, int] | None:
    """Returns the level at which the scores have settled and the step since which, if they have."""
    steps, scores = np.array(history.steps), np.array([score.mean for score in history.scores])
    if not (len(steps) and has_levelled_off(steps, scores)):
        return None
    is_late = steps >= (steps[0] + steps[-1]) / 2
    return float(scores[is_late].mean()), int(steps[is_late][0])


def meets_target(reward: float | None, target: float | None) -> bool:
    return reward is not None and target is not None and is_at_least(reward, target)


def open_entry(folder: RunFolder, entry: Entry | None) -> SavedBehavior | None:
    """Returns the checkpoint, if there is one and it opens."""
    try:
        return open_checkpoint(entry.path(folder.path)) if entry else None
    except DamagedError:
        return None


def _measure(source: Source) -> str:
    return source if source in ("rating", "validation") else "reward"


def _is_better(best: Record, final: Record, scores: int) -> bool:
    """Whether `best`, the highest of this many `scores`, leads `final` by more than luck."""
    if _measure(best.source) != _measure(final.source):
        return False
    if best.source not in ("training", "rating"):  # It has been measured by itself.
        return not is_at_least(final.merit, best.merit)
    # The highest of n equal policies' scores leads by up to sqrt(2 ln n) errors.
    return best.score.is_clearly_above(final.score, math.sqrt(2 * math.log(max(scores, 3))))


def _upgraded(run_state: Mapping[str, Any], behaviors: Mapping[str, object]) -> dict[str, Any]:
    """Converts the state of earlier releases: the records that stood, and a curve of means."""
    standing = {*run_state.get("best_rewards", ()), *run_state.get("best_ratings", ())}
    plateaus = run_state.get("plateaus", {})
    histories = {
        name: ScoreHistory(
            [step for step, _ in curve], [Score(x, 0.0, 1, 0) for _, x in curve]
        ).save()
        for name, curve in plateaus.get("curves", {}).items()
    }
    searches = {name: 1 for name in behaviors if name not in standing}
    return {
        "histories": histories,
        "searches": searches,
        "announced": plateaus.get("announced", ()),
    }
