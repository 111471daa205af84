"""`environment_parameters`: numbers that the environment reads, fixed, random or by lesson."""

from typing import TYPE_CHECKING, Literal

import attrs

from kerasrl.settings.fields import LARGEST_INT32, STAND_IN, SettingError, at_least, between, typed

if TYPE_CHECKING:
    import numpy as np

UNSEEDED = -1

check_seed = between(UNSEEDED, LARGEST_INT32)
# Unity's generator ignores the sign of a seed.
_UNSIGNED = {STAND_IN: lambda seed: int(-seed) if seed < UNSEEDED else seed}


@attrs.frozen(kw_only=True, field_transformer=typed)
class ConstantSampler:
    """A parameter that is always `value`."""

    seed: int = attrs.field(default=UNSEEDED, validator=check_seed, metadata=_UNSIGNED)
    value: float = 0.0

    def sample(self, rng: "np.random.Generator") -> float:
        return self.value


@attrs.frozen(kw_only=True, field_transformer=typed)
class UniformSampler:
    """A parameter that is uniform between two bounds."""

    seed: int = attrs.field(default=UNSEEDED, validator=check_seed, metadata=_UNSIGNED)
    min_value: float = 0.0
    max_value: float = 1.0

    def __attrs_post_init__(self) -> None:
        if self.min_value > self.max_value:
            raise SettingError(
                "min_value",
                f"is {self.min_value}, above max_value ({self.max_value}). "
                "Lower it, or raise max_value.",
            )

    def sample(self, rng: "np.random.Generator") -> float:
        return float(rng.uniform(self.min_value, self.max_value))


@attrs.frozen(kw_only=True, field_transformer=typed)
class GaussianSampler:
    """A parameter that is normally distributed."""

    seed: int = attrs.field(default=UNSEEDED, validator=check_seed, metadata=_UNSIGNED)
    mean: float = 1.0
    st_dev: float = 1.0

    def sample(self, rng: "np.random.Generator") -> float:
        return float(rng.normal(self.mean, abs(self.st_dev)))


@attrs.frozen(kw_only=True, field_transformer=typed)
class MultiRangeUniformSampler:
    """A parameter that is uniform over several intervals."""

    seed: int = attrs.field(default=UNSEEDED, validator=check_seed, metadata=_UNSIGNED)
    intervals: tuple[tuple[float, float], ...] = ((0.0, 1.0),)

    def __attrs_post_init__(self) -> None:
        if not self.intervals:
            raise SettingError("intervals", "is empty. Write pairs, as in [[1, 2], [5, 6]].")
        for index, interval in enumerate(self.intervals):
            if interval[0] > interval[1]:
                raise SettingError(
                    ("intervals", index),
                    f"is {list(interval)}. Write two numbers, the smaller first, as in [1, 2.5].",
                )

    def sample(self, rng: "np.random.Generator") -> float:
        lengths = [high - low for low, high in self.intervals]
        total = sum(lengths)
        shares = [length / total for length in lengths] if total else None
        return float(rng.uniform(*self.intervals[rng.choice(len(lengths), p=shares)]))


Sampler = ConstantSampler | UniformSampler | GaussianSampler | MultiRangeUniformSampler

SAMPLERS: dict[str, type[Sampler]] = {
    "constant": ConstantSampler,
    "uniform": UniformSampler,
    "gaussian": GaussianSampler,
    "multirangeuniform": MultiRangeUniformSampler,
}


@attrs.frozen(kw_only=True, field_transformer=typed)
class CompletionCriteria:
    """The condition that ends a lesson. `statistic` is the tag for `measure: statistic`."""

    behavior: str
    measure: Literal["reward", "progress", "group_reward", "elo", "statistic"] = "reward"
    min_lesson_length: int = attrs.field(default=0, validator=at_least(0))
    signal_smoothing: bool = True
    threshold: float = 0.0
    require_reset: bool = False
    statistic: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise SettingError(
                "threshold",
                f"is {self.threshold}, but progress is a share of max_steps. "
                "Write a value from 0 to 1, or use measure: reward.",
            )
        if self.measure == "statistic" and not self.statistic:
            raise SettingError("statistic", "is missing. Add the tag of the statistic to measure.")
        if self.measure != "statistic" and self.statistic:
            raise SettingError(
                "statistic",
                f"is not read when measure is {self.measure}. Write measure: statistic, "
                "or remove it.",
            )


@attrs.frozen(kw_only=True, field_transformer=typed)
class Lesson:
    """One stage of a curriculum."""

    name: str
    value: Sampler
    completion_criteria: CompletionCriteria | None = None


@attrs.frozen(kw_only=True, field_transformer=typed)
class Parameter:
    """Lessons in order, of which the last never ends. A plain value is a single lesson."""

    curriculum: tuple[Lesson, ...]

    def __attrs_post_init__(self) -> None:
        if not self.curriculum:
            raise SettingError("curriculum", "is empty. Add a lesson, or write a plain number.")
        *earlier, last = self.curriculum
        for index, lesson in enumerate(earlier):
            if lesson.completion_criteria is None:
                raise SettingError(
                    ("curriculum", index, "completion_criteria"),
                    f"is missing, so lesson {lesson.name!r} would never end. "
                    "Add it to every lesson but the last.",
                )
        endless = attrs.evolve(last, completion_criteria=None)
        object.__setattr__(self, "curriculum", (*earlier, endless))
