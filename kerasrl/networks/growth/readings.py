"""Records what a policy's weights have seen, and checks a new run's readings against that.

Names and sizes only suggest what a reading means. The tests here look for what holds whatever the
level, the lesson or the agent's skill: a reading's range, and whether it is a flag or a measure.
"""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from kerasrl.data.specs import BehaviorSpec, SensorKind, SensorSpec
from kerasrl.data.trajectories import Episodes, Trajectories
from kerasrl.networks.encoders import custom_encoder_for
from kerasrl.networks.growth.labels import MappingNeeded, SceneMatch, as_key
from kerasrl.networks.growth.matching import (
    Guess,
    frame_count,
    has_name,
    match_readings,
    question_of_rays,
    ray_guesses,
    ray_layouts,
)
from kerasrl.networks.growth.report import is_another_scene
from kerasrl.networks.images import find_grid
from kerasrl.settings import BehaviorSettings, NetworkSettings
from kerasrl.settings.behaviors import Origins, write_origins

logger = logging.getLogger(__name__)

CHECKED_STEPS = 1000
_PREFIX = "readings/"
# A sensor's record has these rows, and a column for each reading. NaN stands for "not known".
_COUNT, _LOW, _HIGH, _FRACTIONAL, _CHANGING, _IS_COMPLETE = range(6)
_UNSEEN = np.array([0, np.inf, -np.inf, 0, 0, 1])[:, np.newaxis]
_RECENT_ROWS = 10_000  # `_CHANGING` is of the latest policy, and not of the random one.
_MIN_ROWS = 500
_DEVIATIONS = 4.0  # Of a normalizer, for the range where none was recorded.
_MARGIN, _OUTSIDE_SHARE = 0.5, 0.1  # Outside: this share lies beyond the range by half its width.
_RESTLESS_SHARE = 0.2  # A reading that changed this often does not stand still by chance.
_MIN_EPISODES, _MIN_FINISHED_SHARE = 20, 0.8


class ReadingRecord:
    """For each reading of a vector, and each feature of entities, the values that it has had.

    A record is complete if it covers all that the weights were ever trained on.

    Attributes:
        tables: By the number of the sensor.
    """

    def __init__(self, spec: BehaviorSpec) -> None:
        self._spec = spec
        self.tables = {
            index: _UNSEEN.repeat(sensor.shape[-1], axis=1)
            for index, sensor in enumerate(spec.sensors)
            if sensor.kind is not SensorKind.IMAGE and 0 not in sensor.shape
        }

    @staticmethod
    def of_checkpoint(
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        arrays: Mapping[str, np.ndarray],
        variables: Mapping[str, np.ndarray],
    ) -> "ReadingRecord":
        """Reads a checkpoint's record. Where it has none, its normalizers tell what they can."""
        record = ReadingRecord(spec)
        for index, table in record.tables.items():
            stored = arrays.get(f"{_PREFIX}{index}", table[:0])
            prefix = f"policy/preprocessor/normalizer_{index}/"
            if stored.shape == table.shape and stored[_COUNT].any():
                table[:] = stored
            elif variables.get(f"{prefix}mean", table[:0]).shape == table.shape[1:]:
                mean, deviation = variables[f"{prefix}mean"], variables[f"{prefix}variance"] ** 0.5
                reach = np.where(deviation > 1e-9 * np.abs(mean), _DEVIATIONS * deviation, 0)
                table[_COUNT] = variables[f"{prefix}count"] - variables[f"{prefix}missed"]
                table[_LOW], table[_HIGH] = mean - reach, mean + reach
                table[_FRACTIONAL] = table[_CHANGING] = np.nan
                table[_IS_COMPLETE] = settings.behavioral_cloning is None
            else:
                table[_IS_COMPLETE] = 0
        return record

    def add(self, steps: Trajectories) -> None:
        for index, rows in _rows(steps, self.tables):
            table, count = self.tables[index], len(rows)
            table[_COUNT] += count
            np.minimum(table[_LOW], rows.min(axis=0), out=table[_LOW])
            np.maximum(table[_HIGH], rows.max(axis=0), out=table[_HIGH])
            table[_FRACTIONAL] += (rows != np.rint(rows)).sum(axis=0)
            changing = (rows[1:] != rows[:-1]).sum(axis=0) / count
            share = count / np.maximum(np.minimum(table[_COUNT], _RECENT_ROWS), count)
            table[_CHANGING] += share * (changing - table[_CHANGING])

    def mark_incomplete(self) -> None:
        """Notes that the weights also learn from steps that are not added, such as an expert's."""
        for table in self.tables.values():
            table[_IS_COMPLETE] = 0

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"{_PREFIX}{index}": table for index, table in self.tables.items()}

    def constants(self, network: NetworkSettings) -> dict[tuple[int, int], float]:
        """Returns the value of each reading that never varied, by its sensor and its place."""
        return {
            (index, place): table[_LOW, place]
            for index, table in self.tables.items()
            if not _has_own_encoder(self._spec.sensors[index], network)
            for place in np.flatnonzero(_is_constant(table)).tolist()
        }


class ReadingCheck:
    """Compares a new run's first steps with what its weights saw in the old one.

    Attributes:
        holds_training: Whether the scene has changed, so that learning must wait for the check.
    """

    def __init__(
        self,
        behavior: str,
        match: SceneMatch,
        settings: BehaviorSettings,
        seen: ReadingRecord,
        old_reward: float | None,
    ) -> None:
        self.holds_training = is_another_scene(match)
        self._behavior = behavior
        self._match = match
        self._stated = settings.init_mapping.readings if settings.init_mapping else {}
        self._old_reward = None if settings.self_play else old_reward
        self._old = {i: seen.tables[x] for i, x in enumerate(match.sensors) if x in seen.tables}
        self._rows: dict[int, list[np.ndarray]] = {}
        self._episodes: list[Episodes] = []
        self._steps = 0

    def inherited(self) -> ReadingRecord:
        """Returns the old record, with each reading in its new place."""
        record = ReadingRecord(self._match.new)
        for index in self._old.keys() & record.tables.keys():
            places, origins = _pairs(self._match.readings[index])
            record.tables[index][:, places] = self._old[index][:, origins]
        return record

    def add(self, steps: Trajectories, episodes: Episodes | None) -> bool:
        """Takes new steps, and tells whether the check is over.

        Raises:
            MappingNeeded: A sensor's readings do not seem to be those that they were taken for.
        """
        for index, rows in _rows(steps, self._old):
            self._rows.setdefault(index, []).append(rows)
        self._episodes += [episodes] if episodes else []
        self._steps += steps.num_steps
        if self._steps < CHECKED_STEPS:
            return False
        agreeing = sum(self._check(i, np.concatenate(rows)) for i, rows in self._rows.items())
        if self.holds_training:
            self._report(agreeing)
        return True

    def _check(self, index: int, rows: np.ndarray) -> int:
        """Returns how many of a sensor's readings were compared, if they all agree."""
        match, origin = self._match, self._match.sensors[index]
        assert origin is not None
        new, old = match.new.sensors[index], match.old.sensors[origin]
        origins = match.readings[index]
        sample, is_stated = _Sample(rows, self._old[index]), new.name in self._stated
        frames = frame_count(new), frame_count(old if has_name(old) else new)
        width, old_width = new.shape[-1] // frames[0], old.shape[-1] // frames[1]

        def expanded(guess: Origins) -> Origins:
            return match_readings(new, old, write_origins(guess)[1:-1].split(", "))

        def doubts(guess: Guess) -> int:
            return len(sample.disagreeing(expanded(guess.origins)))

        is_resized = width != old_width and old_width * frames[1] == old.shape[-1] and not is_stated
        if is_resized and (layouts := _ray_layouts_of(rows[:, -width:])):
            guesses = sorted(ray_guesses(width, old_width, layouts), key=doubts)
            raise question_of_rays(new, width, old_width, guesses)
        if not (odd := sample.disagreeing(origins)):
            return sample.count_compared(origins)

        problem = (
            f"Readings {write_origins(tuple(odd))} of the sensor {new.name!r} of "
            f"'{self._behavior}' are unlike those that the old run saw in the places that they "
            f"were matched with. {sample.describe(odd[0], origins)}"
        )
        better = sample.rematched(origins)
        if is_resized:
            shifted = min(_block_shifts(width, old_width), key=doubts)
            better = better if doubts(shifted) else expanded(shifted.origins)
        is_same_sensor = new.shape == old.shape and (new.name == old.name or not has_name(old))
        # Another range may only be another level, but a flag does not become a measure by that.
        is_explained = is_same_sensor and not better and not sample.has_lost_flags(origins)
        if is_stated or is_explained:
            logger.warning("%s Expect its reward to fall at first.", problem)
            return 0
        key, kept = as_key(new.name), write_origins(origins)
        other = f"  # or {kept}, if they are where they were" if better else ""
        raise MappingNeeded(
            problem, ["readings:", f"  {key}: {write_origins(better or origins)}{other}"]
        )

    def _report(self, agreeing: int) -> None:
        """Logs how many readings agree and, if enough episodes have ended, what they earned."""
        if agreeing:
            logger.info(
                "In the first %d steps of '%s', %d matched readings agree with the old run's.",
                self._steps,
                self._behavior,
                agreeing,
            )
        if self._old_reward is None or not self._episodes:
            return
        episodes = Episodes.concatenate(self._episodes)
        rewards = (episodes.rewards + episodes.group_rewards)[~episodes.explored]
        # While many episodes are under way, those that have ended are the short ones.
        is_fair = episodes.lengths.sum() >= _MIN_FINISHED_SHARE * self._steps
        if len(rewards) < _MIN_EPISODES or not is_fair:
            return
        mean, margin = rewards.mean(), 2 * rewards.std(ddof=1) / len(rewards) ** 0.5
        has_fallen = self._old_reward - mean > 1.5 * margin + 0.1 * abs(self._old_reward)
        logger.log(
            logging.WARNING if has_fallen else logging.INFO,
            "Before any training, '%s' earns %.3f ± %.3f over %d episodes. The old run ended at "
            "%.3f.%s",
            self._behavior,
            mean,
            margin,
            len(rewards),
            self._old_reward,
            " Unless the game is harder now, check the match above." * bool(has_fallen),
        )


class _Sample:
    """A sensor's first readings in the new run, beside its record in the old one."""

    def __init__(self, rows: np.ndarray, old: np.ndarray) -> None:
        self._old = old
        self._is_comparable = (old[_COUNT] >= _MIN_ROWS) & (old[_HIGH] > old[_LOW])
        self._is_comparable &= len(rows) >= _MIN_ROWS
        self._least, self._most = rows.min(axis=0), rows.max(axis=0)
        self._low, self._high = np.quantile(rows, [_OUTSIDE_SHARE, 1 - _OUTSIDE_SHARE], axis=0)
        self._fractional = (rows != np.rint(rows)).mean(axis=0)

    def disagreeing(self, origins: Origins) -> list[int]:
        """Returns the places whose readings are unlike those that `origins` takes them for."""
        places, olds = _pairs(origins)
        return places[self._differ(places, olds)].tolist()

    def has_lost_flags(self, origins: Origins) -> bool:
        """Tells whether fractions have come where the old run saw varying whole numbers."""
        places, olds = _pairs(origins)
        return bool((self._is_comparable[olds] & self._was_flag(places, olds)).any())

    def count_compared(self, origins: Origins) -> int:
        return int(self._is_comparable[_pairs(origins)[1]].sum())

    def rematched(self, origins: Origins) -> Origins | None:
        """Moves each old reading that disagrees to a free place where it agrees, if all can."""
        odd, result = self.disagreeing(origins), list(origins)
        is_idle = ~self._is_comparable
        free = [i for i, x in enumerate(origins) if i in odd or x is None or is_idle[x]]
        free = [place for place in free if self._most[place] > self._least[place]]
        for place in odd:
            result[place] = None
        for place in odd:
            places = np.array(free, int)
            fitting = places[~self._differ(places, np.full(len(free), origins[place]))]
            if not len(fitting):
                return None
            nearest = int(fitting[np.abs(fitting - place).argmin()])
            result[nearest] = origins[place]
            free.remove(nearest)
        return tuple(result)

    def describe(self, place: int, origins: Origins) -> str:
        old = self._old[:, origins[place]]
        now = _describe(self._least[place], self._most[place], self._fractional[place])
        was = _describe(old[_LOW], old[_HIGH], old[_FRACTIONAL])
        return f"Reading {place} is {now}, and was {was}."

    def _differ(self, places: np.ndarray, origins: np.ndarray) -> np.ndarray:
        is_comparable = self._is_comparable[origins]
        old = np.where(is_comparable, self._old[:, origins], 1.0)
        margin = _MARGIN * (old[_HIGH] - old[_LOW])
        is_outside = (self._low[places] < old[_LOW] - margin) | (
            self._high[places] > old[_HIGH] + margin
        )
        varies, fractional = self._most[places] > self._least[places], self._fractional[places]
        was_flag = self._was_flag(places, origins)
        was_measure = (old[_FRACTIONAL] > old[_COUNT] / 2) & (fractional == 0) & varies
        has_stopped = (old[_CHANGING] > _RESTLESS_SHARE) & ~varies
        return is_comparable & (is_outside | was_flag | was_measure | has_stopped)

    def _was_flag(self, places: np.ndarray, origins: np.ndarray) -> np.ndarray:
        return (self._old[_FRACTIONAL, origins] == 0) & (self._fractional[places] > _OUTSIDE_SHARE)


def _describe(low: float, high: float, fractional: float) -> str:
    if low == high:
        return f"always {low:.3g}"
    return f"{'a whole number ' * bool(fractional == 0)}from {low:.3g} to {high:.3g}"


def _rows(steps: Trajectories, sensors: Mapping[int, object]) -> Iterator[tuple[int, np.ndarray]]:
    """Yields [N, readings] of each of these sensors that has any. Entities lose their padding."""
    is_step = steps.is_step
    for index in sensors:
        rows = steps.rows.observations[index][is_step]
        rows = rows[rows.any(axis=2)] if rows.ndim == 3 else rows
        if rows.size:
            yield index, rows


def _pairs(origins: Origins) -> np.ndarray:
    """Returns [2, N] the places that are not new, and their old places."""
    pairs = [(place, origin) for place, origin in enumerate(origins) if origin is not None]
    return np.array(pairs, int).reshape(-1, 2).T


def _is_constant(table: np.ndarray) -> np.ndarray:
    return (table[_LOW] == table[_HIGH]) & (table[_COUNT] > 0) & (table[_IS_COMPLETE] == 1)


def _has_own_encoder(sensor: SensorSpec, network: NetworkSettings) -> bool:
    return bool(custom_encoder_for(sensor, network) or find_grid(sensor, network))


def _ray_layouts_of(rows: np.ndarray) -> list[tuple[int, int]]:
    """Returns the layouts in which these are a ray sensor's readings, whatever it is called.

    A ray has a flag for each tag, then one for a miss, then a distance that is 1 for a miss.
    """

    def fits(rays: np.ndarray) -> bool:
        flags, is_miss, distances = rays[..., :-1], rays[..., -2] == 1, rays[..., -1]
        are_flags = np.isin(flags, (0, 1)).all() and flags.sum(axis=2).max() <= 1
        are_distances = (distances[is_miss] == 1).all() and (abs(distances - 0.5) <= 0.5).all()
        return bool(are_flags and are_distances and (is_miss.any() or flags.any()))

    layouts = ray_layouts(rows.shape[1])
    return [x for x in layouts if x[0] > 1 and fits(rows.reshape(len(rows), *x))]


def _block_shifts(width: int, old_width: int) -> Iterator[Guess]:
    """Yields each way to add or remove the readings in one block, from the end to the start."""
    for start in range(min(width, old_width), -1, -1):
        added, rest = max(width - old_width, 0), range(start + max(old_width - width, 0), old_width)
        yield Guess((*range(start), *[None] * added, *rest), "")
