"""Environment parameters, and the lessons through which they advance."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from kerasrl.data.scores import FEWEST_SAMPLES, estimate_mean, sample_numbers
from kerasrl.data.trajectories import Episodes
from kerasrl.settings import CompletionCriteria, Lesson, Parameter, Sampler
from kerasrl.system.statistics import Statistic

logger = logging.getLogger(__name__)

SMOOTHING = 0.25
"""The share of the previous test's measure that `signal_smoothing` keeps."""
TRUSTED_WINDOW = 100
"""How many episodes pass by their mean alone, as in ML-Agents. Fewer must stand out from luck."""


class LessonProgress(NamedTuple):
    """What a criterion can know of a behavior besides its episodes."""

    progress: float
    elo: float | None = None


class _Series:
    """The latest values of one measure.

    Attributes:
        window: One for each episode or statistic. An episode that has explored is None.
        samples: The independent ones, as far back as TRUSTED_WINDOW. A group gives its mean.
    """

    def __init__(self, window: int) -> None:
        self.window: deque[float | None] = deque(maxlen=window)
        self.samples: deque[float] = deque(maxlen=TRUSTED_WINDOW)

    def add(self, value: float) -> None:
        self.window.append(value)
        self.samples.append(value)

    def add_episodes(self, episodes: Episodes, values: np.ndarray) -> None:
        pairs = zip(episodes.explored.tolist(), values.tolist(), strict=True)
        self.window.extend(None if has_explored else value for has_explored, value in pairs)
        numbers = sample_numbers(episodes[~episodes.explored])
        means = np.bincount(numbers, values[~episodes.explored]) / np.bincount(numbers)
        self.samples.extend(means.tolist())

    def stands_out(self, threshold: float) -> bool:
        """Whether the 95 % interval of the latest few, or of more, lies above `threshold`."""
        samples, counts = list(self.samples), (FEWEST_SAMPLES, TRUSTED_WINDOW // 2, TRUSTED_WINDOW)
        return len(samples) >= FEWEST_SAMPLES and any(
            estimate_mean(samples[-count:]).reaches(threshold) for count in counts
        )


class Curriculum:
    """Decides when a lesson is passed.

    Attributes:
        lessons: Each parameter's current lesson, from 0.
        values: Their samplers. A new object exactly when a lesson has changed.
    """

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = parameters
        self.lessons = dict.fromkeys(parameters, 0)
        self.values = self._current_values()
        self._smoothed: dict[str, float] = {}
        # By behavior, then by measure or statistic. As in ML-Agents, a behavior's longest
        # min_lesson_length is the window for all criteria that name it.
        windows: dict[str, int] = {}
        for criteria in self.all_criteria():
            windows[criteria.behavior] = max(
                windows.get(criteria.behavior, 1), criteria.min_lesson_length
            )
        self._history: dict[str, dict[str, _Series]] = {name: {} for name in windows}
        for criteria in self.all_criteria():
            for series in ("reward", _series(criteria)):
                self._history[criteria.behavior][series] = _Series(windows[criteria.behavior])

    @property
    def is_complete(self) -> bool:
        return not self.current_criteria()

    def current_criteria(self) -> dict[str, CompletionCriteria]:
        """Returns the criteria of each parameter that has a lesson left to pass."""
        criteria = {name: self._lesson(name).completion_criteria for name in self.lessons}
        return {name: each for name, each in criteria.items() if each}

    def all_criteria(self) -> Iterator[CompletionCriteria]:
        for parameter in self._parameters.values():
            yield from filter(None, (lesson.completion_criteria for lesson in parameter.curriculum))

    def record_episodes(self, behavior: str, episodes: Episodes) -> None:
        """Takes episodes that began under the current lessons, in the order in which they did."""
        history = self._history.get(behavior, {})
        if history:
            history["reward"].add_episodes(episodes, episodes.rewards)
        if "group_reward" in history:
            finishers = episodes[episodes.ended_group]
            history["group_reward"].add_episodes(finishers, finishers.group_rewards)

    def record_statistics(self, behavior: str, statistics: Iterable[Statistic]) -> None:
        """Takes statistics from a game in which the behavior plays only the current lessons."""
        history = self._history.get(behavior, {})
        for tag, value, _ in statistics:
            if (series := history.get(f"statistic {tag}")) and math.isfinite(value):
                series.add(float(value))

    def advance(self, behaviors: Mapping[str, LessonProgress]) -> list[Lesson]:
        """Moves each parameter on by at most one lesson. Returns the lessons that were passed."""
        passed = {
            name: self._lesson(name)
            for name, criteria in self.current_criteria().items()
            if criteria.behavior in behaviors
            and self._is_met(name, criteria, behaviors[criteria.behavior])
        }
        for name in passed:
            self.lessons[name] += 1
            self._announce(name)
        if passed:
            self.values = self._current_values()
            self.forget_results()
        return list(passed.values())

    def forget_results(self) -> None:
        """Drops all results, so that those of another lesson or game pass no lesson."""
        self._smoothed = {}
        for history in self._history.values():
            for series in history.values():
                series.window.clear()
                series.samples.clear()

    def announce_all(self) -> None:
        for name, parameter in self._parameters.items():
            if len(parameter.curriculum) > 1:
                self._announce(name)

    def save(self) -> dict[str, Any]:
        return {
            "lessons": {
                name: {"number": number, "name": self._lesson(name).name}
                for name, number in self.lessons.items()
            },
            "smoothed": dict(self._smoothed),
            "history": {
                behavior: {name: list(series.window) for name, series in history.items()}
                for behavior, history in self._history.items()
            },
            "samples": {
                behavior: {name: list(series.samples) for name, series in history.items()}
                for behavior, history in self._history.items()
            },
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        then = {name: lesson for name, lesson in saved["lessons"].items() if name in self.lessons}
        for name, lesson in then.items():
            self.lessons[name] = self._find_lesson(name, **lesson)
        self.values = self._current_values()
        if any(self._lesson(name).name != lesson["name"] for name, lesson in then.items()):
            return  # What was earned in a lesson that is gone must not pass another.
        self._smoothed = dict(saved["smoothed"])
        for behavior, history in self._history.items():
            for name, series in history.items():
                series.window.extend(saved["history"].get(behavior, {}).get(name, ()))
                samples = saved.get("samples", saved["history"])
                series.samples.extend(samples.get(behavior, {}).get(name, ()))

    def _is_met(self, name: str, criteria: CompletionCriteria, behavior: LessonProgress) -> bool:
        history = self._history[criteria.behavior]
        episodes = history["group_reward" if criteria.measure == "group_reward" else "reward"]
        if len(episodes.window) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            return behavior.progress > criteria.threshold
        if criteria.measure == "elo":
            return behavior.elo is not None and behavior.elo > criteria.threshold
        series = history[_series(criteria)]
        values = [value for value in series.window if value is not None]
        if not values:
            return False
        measured = fmean(values)
        if criteria.signal_smoothing:
            # Starting from 0, or from the last lesson's measure, could pass a lesson unearned.
            previous = self._smoothed.get(name, measured)
            measured = self._smoothed[name] = measured + SMOOTHING * (previous - measured)
        return measured > criteria.threshold and (
            len(values) >= TRUSTED_WINDOW or series.stands_out(criteria.threshold)
        )

    def _find_lesson(self, parameter: str, /, name: str, number: int) -> int:
        """Returns a saved lesson's present number. It goes by name, as lessons come and go."""
        names = [lesson.name for lesson in self._parameters[parameter].curriculum]
        if matches := [index for index, other in enumerate(names) if other == name]:
            return min(matches, key=lambda index: abs(index - number))
        number = min(number, len(names) - 1)
        if len(names) > 1:
            logger.warning(
                "Parameter '%s' was in lesson '%s', which is gone. It goes on with '%s'.",
                parameter,
                name,
                names[number],
            )
        return number

    def _lesson(self, name: str) -> Lesson:
        return self._parameters[name].curriculum[self.lessons[name]]

    def _current_values(self) -> dict[str, Sampler]:
        return {name: self._lesson(name).value for name in self.lessons}

    def _announce(self, name: str) -> None:
        logger.info("Parameter '%s' is in lesson '%s'.", name, self._lesson(name).name)


def _series(criteria: CompletionCriteria) -> str:
    if criteria.measure == "statistic":
        return f"statistic {criteria.statistic}"
    return "group_reward" if criteria.measure == "group_reward" else "reward"
