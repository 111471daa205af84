"""What a behavior observes and how it acts, whatever the environment."""

import enum
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import attrs
import cattrs
import numpy as np

NativePath = tuple[str | int, ...]
"""The way into nested Gymnasium spaces: a string enters a Dict, an integer a Tuple."""


GRID_DIVISOR = 3
"""ML-Agents averages a one-tag Grid Sensor's red plane with two empty ones, as kerasrl once did."""

_GRID_NAME = re.compile(r"(?:StackingSensor_size([0-9]{1,9})_)?.*-OneHot", re.DOTALL)


class TeamKey(NamedTuple):
    """The agents that one set of weights drives: Unity's `Behavior?team=0`."""

    behavior: str
    team: int = 0


class SensorKind(enum.Enum):
    """The value is the rank of one observation."""

    VECTOR = 1  # [size]
    ENTITIES = 2  # [max entities, features]; unused rows are zero
    IMAGE = 3  # [height, width, channels]


class ExportTarget(enum.Enum):
    """What will run a behavior's ONNX model. The values are stored in checkpoints and models."""

    ONNX = "onnx"  # any runtime, free of Unity's limits
    UNITY_2 = "unity-2"  # package 2.x, on Barracuda
    UNITY_3 = "unity-3"  # package 3 and later, on Sentis
    UNITY = "unity"  # a package that nothing names, as in a .demo file; exported as for 3

    @property
    def is_unity(self) -> bool:
        return self is not ExportTarget.ONNX

    @staticmethod
    def of_package(version: str | None) -> "ExportTarget":
        """Returns the target for a version of com.unity.ml-agents, such as "2.3.0-exp.3"."""
        if major := re.match("[0-9]{1,9}", version or ""):
            return ExportTarget.UNITY_3 if int(major[0]) >= 3 else ExportTarget.UNITY_2
        return ExportTarget.UNITY


@attrs.frozen(kw_only=True)
class NativeObservation:
    """How one array of a Gymnasium observation becomes a sensor's value.

    With `categories`, each element less its `start` is one-hot encoded. Otherwise the array is
    transposed by `axes`, if there are any, and reshaped to the sensor's shape.
    """

    path: NativePath
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[int, ...] = ()
    categories: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()


@attrs.frozen(kw_only=True)
class NativeAction:
    """One array of a Gymnasium action. It takes the next continuous values or branches."""

    path: NativePath
    shape: tuple[int, ...]
    dtype: str
    is_continuous: bool


@attrs.frozen
class SensorSpec:
    """One observation. In a `uint8` image, 0 to 255 stand for 0 to 1.

    Attributes:
        floats_channels_first: Whether the Unity game that has this image writes uncompressed
            values plane by plane. Its recordings do the same, but do not say so.
        position: Its place among a Unity agent's sensors, if the network has it at another.
        divisor: The network takes the game's values divided by this. Workers and exported models
            both divide, so a policy that learned from too small values plays as it trained.
        divisor_is_assumed: It holds unless the game turns out to send this image uncompressed.
    """

    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"
    is_goal: bool = False
    native: NativeObservation | None = None
    floats_channels_first: bool | None = attrs.field(default=None, eq=False)
    position: int | None = attrs.field(default=None, eq=False)
    divisor: int = attrs.field(default=1, validator=attrs.validators.ge(1))
    divisor_is_assumed: bool = attrs.field(default=False, eq=False)

    @property
    def kind(self) -> SensorKind:
        return SensorKind(len(self.shape))

    @property
    def is_grid(self) -> bool:
        """Whether this is Unity's Grid Sensor, or a stack of its frames."""
        is_unity_image = len(self.shape) == SensorKind.IMAGE.value and not self.native
        return is_unity_image and bool(_GRID_NAME.fullmatch(self.name))

    @property
    def is_one_tag_grid(self) -> bool:
        match = _GRID_NAME.fullmatch(self.name)
        return self.is_grid and match is not None and self.shape[2] == int(match[1] or 1)

    def divided_by(self, divisor: int, *, is_assumed: bool = False) -> "SensorSpec":
        dtype = self.dtype if divisor == 1 else "float32"
        return attrs.evolve(self, dtype=dtype, divisor=divisor, divisor_is_assumed=is_assumed)


@attrs.frozen
class ActionSpec:
    """Continuous actions and discrete branches. Either part may be empty.

    Attributes:
        low, high: Bounds of each continuous action, possibly infinite. Unity's are -1 and 1.
        starts: The environment's number for each branch's first choice.
    """

    continuous_size: int = 0
    branches: tuple[int, ...] = ()
    low: tuple[float, ...] = attrs.field()
    high: tuple[float, ...] = attrs.field()
    starts: tuple[int, ...] = attrs.field()
    native: tuple[NativeAction, ...] = ()

    @low.default
    def _unity_low(self) -> tuple[float, ...]:
        return (-1.0,) * self.continuous_size

    @high.default
    def _unity_high(self) -> tuple[float, ...]:
        return (1.0,) * self.continuous_size

    @starts.default
    def _from_zero(self) -> tuple[int, ...]:
        return (0,) * len(self.branches)

    @property
    def num_choices(self) -> int:
        """The width of an action mask."""
        return sum(self.branches)

    @property
    def branch_slices(self) -> list[slice]:
        """Each branch's columns in an action mask."""
        ends = np.cumsum(self.branches, dtype=int).tolist()
        return [slice(end - size, end) for end, size in zip(ends, self.branches, strict=True)]

    def scaling(self, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the (scale, offset) that take -limit..limit to the environment's bounds.

        The environment gets clip(action * scale + offset, low, high). An action that lacks a
        bound has no range to be stretched over, and keeps the policy's units.
        """
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        low, high = np.where(bounded, self.low, -limit), np.where(bounded, self.high, limit)
        scale, offset = (high - low) / (2 * limit), (high + low) / 2
        return scale.astype(np.float32), offset.astype(np.float32)


@attrs.frozen
class PythonSource:
    """What made a Python environment's observations, and so what a model needs around it.

    Attributes:
        wrappers: Import paths, innermost first: any that normalizes observations by running
            statistics, and those of `env_settings.wrappers`.
    """

    env_path: str | None = None
    wrappers: tuple[str, ...] = ()


@attrs.frozen
class BehaviorSpec:
    """A behavior as its environment shows it.

    Attributes:
        target: What the environment needs its models exported for. It changes nothing that is
            learned, so comparisons leave it out.
        source: None for Unity. Comparisons leave it out too.
        begins_blank: An agent was seen to begin an episode with only zeros for observations, as
            Unity also feeds a finished agent. Comparisons leave it out too.
        package_version: That of the Unity package that is connected. It is not stored.
    """

    sensors: tuple[SensorSpec, ...]
    actions: ActionSpec
    target: ExportTarget = attrs.field(default=ExportTarget.UNITY, eq=False)
    source: PythonSource | None = attrs.field(default=None, eq=False)
    begins_blank: bool = attrs.field(default=False, eq=False)
    package_version: str | None = attrs.field(default=None, eq=False)

    @property
    def positions(self) -> list[int]:
        """Each sensor's place in the game's order, which a network need not share."""
        return [i if x.position is None else x.position for i, x in enumerate(self.sensors)]

    def describe(self) -> str:
        """Returns the shapes in one line, for messages that show both sides of a mismatch."""
        shapes = ", ".join(str(list(sensor.shape)) for sensor in self.sensors)
        return (
            f"observations {shapes}; {self.actions.continuous_size} continuous actions; "
            f"discrete branches {list(self.actions.branches)}"
        )

    def fits(self, other: "BehaviorSpec") -> bool:
        """Whether one network could serve both. Names, bounds and pixel types may differ."""
        return self.describe() == other.describe()

    def undivided(self) -> "BehaviorSpec":
        """Returns the spec of this policy's exported model, which takes the game's own values."""
        return attrs.evolve(self, sensors=tuple(x.divided_by(1) for x in self.sensors))

    def to_json(self) -> dict[str, Any]:
        data = _CONVERTER.unstructure(attrs.evolve(self, package_version=None))
        return {key: value for key, value in data.items() if value is not None}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "BehaviorSpec":
        spec = _CONVERTER.structure(data, BehaviorSpec)
        # Files of format 1 name no target. In them, only Python environments have native arrays.
        if "target" not in data and any(sensor.native for sensor in spec.sensors):
            return attrs.evolve(spec, target=ExportTarget.ONNX)
        # Files from before `divisor` do not say whether a grid was compressed, Unity's default.
        sensors = tuple(
            sensor.divided_by(GRID_DIVISOR, is_assumed=True)
            if "divisor" not in stored and sensor.is_one_tag_grid and sensor.dtype == "float32"
            else sensor
            for sensor, stored in zip(spec.sensors, data["sensors"], strict=True)
        )
        return attrs.evolve(spec, sensors=sensors)


def any_blank(observations: Sequence[np.ndarray]) -> bool:
    """Whether some row holds only zeros, in every sensor's [N, *shape]."""
    has_value = [values.any(axis=tuple(range(1, values.ndim))) for values in observations]
    return not np.any(has_value, axis=0).all()


_CONVERTER = cattrs.Converter()
_CONVERTER.register_structure_hook_func(lambda kind: kind == str | int, lambda key, _: key)
# Strict JSON has no infinity, and float() reads "inf" back.
_CONVERTER.register_unstructure_hook(float, lambda x: x if np.isfinite(x) else str(x))
