"""Brings an environment's sensors and actions into the order and scale that a policy learned."""

import math
from collections.abc import Hashable, Sequence

import attrs
import numpy as np

from kerasrl.data.specs import GRID_DIVISOR, ActionSpec, BehaviorSpec, SensorKind, SensorSpec


@attrs.frozen(eq=False, kw_only=True)
class Alignment:
    """For each place in a policy's arrays, the place in the environment's that fills it.

    Attributes:
        spec: The environment's, in the policy's order.
        choices: Columns of an action mask.
        divisors: By the policy's sensor, what the environment's values must be divided by.
    """

    spec: BehaviorSpec
    sensors: list[int]
    continuous: list[int]
    branches: list[int]
    choices: list[int]
    divisors: dict[int, float]

    def observations(self, given: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        ordered = [given[index] for index in self.sensors]
        for place, divisor in self.divisors.items():
            values = ordered[place]
            ordered[place] = values / np.float32(divisor * (255 if values.dtype == np.uint8 else 1))
        return tuple(ordered)

    def action_masks(self, given: np.ndarray) -> np.ndarray:
        return given.take(self.choices, axis=1)

    def environment_actions(
        self, continuous: np.ndarray, discrete: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Puts a policy's actions back in the environment's order."""
        return (
            continuous.take(_inverse(self.continuous), axis=1),
            discrete.take(_inverse(self.branches), axis=1),
        )


def align(given: BehaviorSpec, trained: BehaviorSpec) -> Alignment | None:
    """Returns how to put `given` in the order and scale of `trained`, or None if it is so."""
    sensors = _match([x.name for x in given.sensors], [x.name for x in trained.sensors])
    actions = given.actions
    parts = _match([x.path for x in actions.native], [x.path for x in trained.actions.native])
    # A renamed sensor keeps its place, and one of a scene that has grown keeps its name.
    namesakes = {sensor.name: sensor for sensor in trained.sensors}
    is_paired = len(given.sensors) == len(trained.sensors)
    ordered = [given.sensors[index] for index in sensors]
    scaled = [
        _scaled_as(trained.sensors[place] if is_paired else namesakes.get(x.name, x), x)
        for place, x in enumerate(ordered)
    ]
    divisors = {
        place: new.divisor / old.divisor
        for place, (old, new) in enumerate(zip(ordered, scaled, strict=True))
        if new.divisor != old.divisor
    }
    has_moved = sensors != sorted(sensors)
    if not has_moved and parts == sorted(parts) and not divisors:
        return None

    continuous = _columns(actions, parts, is_continuous=True)
    branches = _columns(actions, parts, is_continuous=False)
    slices = actions.branch_slices
    reordered = attrs.evolve(
        actions,
        branches=tuple(actions.branches[index] for index in branches),
        starts=tuple(actions.starts[index] for index in branches),
        low=tuple(actions.low[index] for index in continuous),
        high=tuple(actions.high[index] for index in continuous),
        native=tuple(actions.native[index] for index in parts),
    )
    # Unity feeds a model by position, so an export must know where each sensor came from.
    moved = tuple(
        attrs.evolve(sensor, position=index if has_moved and given.target.is_unity else None)
        for sensor, index in zip(scaled, sensors, strict=True)
    )
    return Alignment(
        spec=attrs.evolve(given, sensors=moved, actions=reordered),
        sensors=sensors,
        continuous=continuous,
        branches=branches,
        choices=[x for index in branches for x in range(slices[index].start, slices[index].stop)],
        divisors=divisors,
    )


def in_order_of(trained: BehaviorSpec, given: BehaviorSpec) -> BehaviorSpec:
    alignment = align(given, trained)
    return alignment.spec if alignment else given


def as_mlagents_read(game: BehaviorSpec) -> BehaviorSpec:
    """Returns the spec for weights that ML-Agents trained in this game."""
    sensors = tuple(
        x.divided_by(GRID_DIVISOR) if x.is_one_tag_grid and x.dtype == "uint8" else x
        for x in game.sensors
    )
    return attrs.evolve(game, sensors=sensors)


def as_fed_by(game: BehaviorSpec, trained: BehaviorSpec) -> BehaviorSpec:
    """Returns `trained` with the package and the order of sensors that `game` has.

    Args:
        game: In the order of `trained`, which it fits.
    """
    pairs = zip(trained.sensors, game.sensors, strict=True)
    sensors = tuple(
        attrs.evolve(
            old.divided_by(new.divisor, is_assumed=new.divisor_is_assumed)
            if old.divisor_is_assumed
            else old,
            position=new.position,
        )
        for old, new in pairs
    )
    return attrs.evolve(
        trained, sensors=sensors, target=game.target, begins_blank=game.begins_blank
    )


def _scaled_as(trained: SensorSpec, given: SensorSpec) -> SensorSpec:
    is_uncompressed = given.dtype == "float32" and given.divisor == 1
    is_refuted = trained.divisor_is_assumed and is_uncompressed
    return (
        given
        if is_refuted or given.kind is not SensorKind.IMAGE
        else given.divided_by(trained.divisor)
    )


def _match(given: Sequence[Hashable], trained: Sequence[Hashable]) -> list[int]:
    """Returns an index into `given` for each trained name. The unmatched pair up in order."""
    unmatched = list(range(len(given)))
    if len(given) != len(trained):
        return unmatched
    namesakes = {}
    for place, name in enumerate(trained):
        index = next((index for index in unmatched if given[index] == name), None)
        if index is not None:
            namesakes[place] = index
            unmatched.remove(index)
    rest = iter(unmatched)
    return [namesakes[place] if place in namesakes else next(rest) for place in range(len(given))]


def _columns(actions: ActionSpec, parts: Sequence[int], *, is_continuous: bool) -> list[int]:
    """Returns the continuous or discrete columns, with the action's arrays in this order."""
    if not parts:
        return list(range(actions.continuous_size if is_continuous else len(actions.branches)))
    sizes = [math.prod(x.shape) * (x.is_continuous == is_continuous) for x in actions.native]
    starts = np.cumsum([0, *sizes]).tolist()
    return [column for part in parts for column in range(starts[part], starts[part + 1])]


def _inverse(order: list[int]) -> np.ndarray:
    return np.argsort(np.array(order, np.intp))
