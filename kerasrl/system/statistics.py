"""Gathers statistics between summaries, and says what a writer of summaries is given."""

import copy
import enum
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import attrs
import numpy as np

from kerasrl.errors import ConfigError
from kerasrl.system.plugins import load_object, user_code, user_code_error

if TYPE_CHECKING:
    from kerasrl.settings import Plugin

logger = logging.getLogger(__name__)

MAX_HISTOGRAM_VALUES = 10_000
MAX_TAGS = 10_000

EXPLORING_REWARD = "Environment/Exploring Reward"
TIME_LIMIT = "Environment/Time Limit Reached"
OUTCOMES = ("Self-play/Won", "Self-play/Drawn", "Self-play/Lost")


class Aggregation(enum.IntEnum):
    """How the values since the last summary become one. The numbers are Unity's."""

    MEAN = 0
    LATEST = 1
    SUM = 2
    HISTOGRAM = 3


class Statistic(NamedTuple):
    tag: str
    value: float
    aggregation: Aggregation = Aggregation.MEAN


@attrs.frozen
class Summary:
    """What one behavior did since its last summary. Every mapping is keyed by tag.

    Attributes:
        seconds: Time since this process began to train.
        scalars: Each tag's mean, sum or latest value.
        histograms: The values of each histogram tag, or an even sample of them if they are many.
        sums, deviations, counts: The sum, standard deviation and number of each tag's values.
    """

    behavior: str
    step: int
    seconds: float
    is_training: bool
    scalars: Mapping[str, float]
    histograms: Mapping[str, np.ndarray] = attrs.field(factory=dict)
    sums: Mapping[str, float] = attrs.field(factory=dict)
    deviations: Mapping[str, float] = attrs.field(factory=dict)
    counts: Mapping[str, int] = attrs.field(factory=dict)


class StatsWriter(Protocol):
    """A destination for summaries."""

    def write(self, summary: Summary) -> None:
        """Takes one behavior's summary."""

    def close(self) -> None:
        """Ends the writing, when the run is over."""


class Statistics:
    """Gathers one behavior's values since its last summary, in bounded RAM."""

    def __init__(self) -> None:
        self._series: dict[str, _Series] = {}
        self._rng = np.random.default_rng(0)
        self._warned_of_tags = False

    def add(
        self, tag: str, value: float | np.ndarray, aggregation: Aggregation = Aggregation.MEAN
    ) -> None:
        """Adds one value or many. NaN and infinity are left out, as one would hide all others."""
        values = np.asarray(value, np.float64).ravel()
        values = values[np.isfinite(values)]
        if not values.size:
            return
        if tag not in self._series and len(self._series) >= MAX_TAGS:
            if not self._warned_of_tags:
                logger.warning("A summary holds %d tags, so %r is left out.", MAX_TAGS, tag)
            self._warned_of_tags = True
            return
        series = self._series.setdefault(tag, _Series())
        series.aggregation = aggregation
        if aggregation == Aggregation.HISTOGRAM:
            series.keep_sample(values, self._rng)
        series.add(values)

    def present_period(self) -> "Statistics":
        """Returns a view of the current period's values, which outlasts its summary."""
        return copy.copy(self)

    def summarize(self, behavior: str, step: int, seconds: float, is_training: bool) -> Summary:
        """Returns a summary of everything added since the last call."""
        gathered, self._series = self._series.items(), {}
        return Summary(
            behavior,
            step,
            seconds,
            is_training,
            scalars={tag: series.aggregate() for tag, series in gathered},
            histograms={tag: np.array(series.sample) for tag, series in gathered if series.sample},
            sums={tag: series.total for tag, series in gathered},
            deviations={tag: math.sqrt(series.squares / series.count) for tag, series in gathered},
            counts={tag: series.count for tag, series in gathered},
        )


@attrs.define
class _Series:
    aggregation: Aggregation = Aggregation.MEAN
    count: int = 0
    total: float = 0.0
    squares: float = 0.0  # Summed squared distances from the mean.
    latest: float = 0.0
    sample: list[float] = attrs.field(factory=list)

    def add(self, values: np.ndarray) -> None:
        """Merges variances pairwise (Chan et al. 1979), which holds up far from zero."""
        total = float(values.sum())
        mean = total / values.size
        self.squares += float(np.square(values - mean).sum())
        if self.count:
            shift = mean - self.total / self.count
            self.squares += shift * shift * self.count * values.size / (self.count + values.size)
        self.count += values.size
        self.total += total
        self.latest = float(values[-1])

    def keep_sample(self, values: np.ndarray, rng: np.random.Generator) -> None:
        """Reservoir sampling: every value so far has the same chance to be in the sample.

        TensorBoard's Reservoir takes values one by one, and always keeps the last.
        """
        room = MAX_HISTOGRAM_VALUES - len(self.sample)
        self.sample.extend(values[:room].tolist())
        if values.size > room:
            slots = rng.integers(self.count + 1 + np.arange(room, values.size))
            for index in np.flatnonzero(slots < MAX_HISTOGRAM_VALUES):
                self.sample[slots[index]] = float(values[room + index])

    def aggregate(self) -> float:
        if self.aggregation == Aggregation.LATEST:
            return self.latest
        return self.total if self.aggregation == Aggregation.SUM else self.total / self.count


def load_writer(plugin: "Plugin", run_path: Path) -> StatsWriter:
    """Makes a user's writer. It may fail here, but nothing it raises later ends the run."""
    name = plugin.import_path
    make_writer = load_object(name, setting="stats_writers")
    with user_code(f"Creating the statistics writer {name!r}"):
        writer = make_writer(run_path, **plugin.options)
    if not callable(getattr(writer, "write", None)):
        raise ConfigError(f"stats_writers: {name!r} has no method write(summary). Add one.")
    return _GuardedWriter(writer, name)


class _GuardedWriter:
    """Reports the first failure of a user's writer, and keeps trying: a network may come back."""

    def __init__(self, writer: StatsWriter, name: str) -> None:
        self._writer = writer
        self._name = name
        self._has_failed = False

    def write(self, summary: Summary) -> None:
        try:
            self._writer.write(summary)
        except Exception as error:
            logger.log(
                logging.DEBUG if self._has_failed else logging.ERROR,
                "%s\nTraining goes on. Only --debug shows further failures of this writer.",
                user_code_error(f"The statistics writer {self._name!r}", error),
            )
            self._has_failed = True

    def close(self) -> None:
        try:
            if hasattr(self._writer, "close"):
                self._writer.close()
        except Exception as error:
            logger.error("%s", user_code_error(f"Closing the writer {self._name!r}", error))
