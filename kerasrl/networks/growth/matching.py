"""Finds what each part of a scene was when its weights were trained."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorKind, SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.networks.encoders import custom_encoder_for
from kerasrl.networks.growth.labels import (
    MappingNeeded,
    SceneMatch,
    as_key,
    by_label,
    given_origins,
    in_place,
)
from kerasrl.networks.images import find_grid
from kerasrl.settings import NetworkSettings
from kerasrl.settings.behaviors import NEW, InitMapping, Origins, read_origins, write_origins

# Unity writes sizes into its names, as in StackingSensor_size3_VectorSensor_size8.
_STACKED = re.compile(r"^StackingSensor_size([1-9][0-9]{0,3})_")
_SIZED = re.compile(r"(?<=^VectorSensor_size)[0-9]+\Z")
_NAMELESS = re.compile(r"(obs_[0-9]+)?")

Sensors = Sequence[SensorSpec]


def match_scene(
    new: BehaviorSpec,
    old: BehaviorSpec,
    mapping: InitMapping | None = None,
    network: NetworkSettings | None = None,
) -> SceneMatch:
    """Matches each sensor, reading and action of `new` with its place in `old`.

    Raises:
        ConfigError: `mapping` is wrong, or is needed. The message then has one to paste.
    """
    mapping, network = mapping or InitMapping(), network or NetworkSettings()
    for name in mapping.readings:
        _index_of(name, new.sensors, "readings")
    sensors = list(_Pairing(new.sensors, old.sensors).solve(mapping.sensors))
    readings, losses = [], []
    for index, (sensor, origin) in enumerate(zip(new.sensors, sensors, strict=True)):
        given = mapping.readings.get(sensor.name)
        is_rigid = bool(custom_encoder_for(sensor, network) or find_grid(sensor, network))
        if origin is not None and (loss := _loss(sensor, old.sensors[origin], is_rigid, given)):
            losses.append(loss)
            sensors[index] = origin = None
        if origin is None:
            readings.append(in_place(sensor.shape[-1], 0))
        else:
            readings.append(match_readings(sensor, old.sensors[origin], given))

    pairs = zip(new.sensors, sensors, strict=True)
    sets = {
        sensor.name: origin
        for sensor, origin in pairs
        if sensor.kind is SensorKind.ENTITIES and not custom_encoder_for(sensor, network)
    }
    if any(origin is not None for origin in sets.values()):
        losses += [
            f"the entities of {name!r} share one attention with those that it knows"
            for name, origin in sets.items()
            if origin is None
        ]
    branches = _match_branches(new.actions, old.actions, mapping)
    return SceneMatch(
        old=old,
        new=new,
        sensors=tuple(sensors),
        readings=tuple(readings),
        continuous=_match_continuous(new.actions, old.actions, mapping),
        branches=branches,
        choices=_match_choices(new.actions, old.actions, branches, mapping),
        losses=tuple(losses),
    )


def _loss(new: SensorSpec, old: SensorSpec, is_rigid: bool, given: Sequence[str] | None) -> str:
    """Returns why the old sensor's weights cannot be kept, or nothing if they can."""
    change = f"{new.name!r} went from {list(old.shape)} to {list(new.shape)}"
    if is_rigid and (new.shape != old.shape or given is not None):
        return f"{change}, and its encoder, which has a fixed shape, starts afresh"
    if new.kind is SensorKind.IMAGE and new.shape[:2] != old.shape[:2]:
        return f"{change}, and at another resolution its encoder starts afresh"
    channels = {new.shape[-1], old.shape[-1]}
    is_recolored = channels == {1, 3} and "Stacking" not in new.name + old.name
    if new.kind is SensorKind.IMAGE and is_recolored and given is None:
        return f"{change}, and between gray and color its encoder starts afresh"
    return ""


def _match_continuous(new: ActionSpec, old: ActionSpec, mapping: InitMapping) -> Origins:
    sizes = new.continuous_size, old.continuous_size
    if mapping.continuous_actions is not None:
        return given_origins("continuous_actions", mapping.continuous_actions, *sizes)
    return _by_path(new, old, is_continuous=True) or in_place(*sizes)


def _match_branches(new: ActionSpec, old: ActionSpec, mapping: InitMapping) -> Origins:
    sizes = len(new.branches), len(old.branches)
    if mapping.branches is not None:
        return given_origins("branches", mapping.branches, *sizes)
    if named := _by_path(new, old, is_continuous=False):
        return named
    # Sizes may show that a branch came or went before the end, or only seem to.
    alike = _by_size(new.branches, old.branches)
    if alike != in_place(*sizes) and sum(x is not None for x in alike) == min(sizes):
        raise MappingNeeded(
            f"The discrete branches were {list(old.branches)} and are {list(new.branches)}, which "
            "does not tell which was which.",
            [f"branches: {write_origins(alike)}"],
        )
    return in_place(*sizes)


def _by_size(new: Sequence[int], old: Sequence[int]) -> Origins:
    """Pairs equal sizes, keeping their order."""
    origins: list[int | None] = []
    start = 0
    for size in new:
        origins.append(origin := old.index(size, start) if size in old[start:] else None)
        start = start if origin is None else origin + 1
    return tuple(origins)


def _match_choices(
    new: ActionSpec, old: ActionSpec, branches: Origins, mapping: InitMapping
) -> tuple[Origins, ...]:
    known = [str(index) for index, origin in enumerate(branches) if origin is not None]
    for key in mapping.choices.keys() - known:
        raise ConfigError(
            f"init_mapping.choices: {key!r} is not the number of a branch that was there before. "
            f"Use one of [{', '.join(known)}]."
        )

    def numbers(actions: ActionSpec, branch: int | None) -> range:
        if branch is None:
            return range(0)
        return range(actions.starts[branch], actions.starts[branch] + actions.branches[branch])

    choices = []
    for index, origin in enumerate(branches):
        now, then = numbers(new, index), numbers(old, origin)
        if (given := mapping.choices.get(str(index))) is not None:
            choices.append(given_origins(f"choices.{index}", given, len(now), len(then)))
        elif len(now) == len(then) or not old.native:
            choices.append(in_place(len(now), len(then)))
        else:
            choices.append(by_label(now, then))
    return tuple(choices)


def _by_path(new: ActionSpec, old: ActionSpec, *, is_continuous: bool) -> Origins:
    """Matches by a Gymnasium action's keys. Returns nothing if they are absent or renamed."""

    def labels(actions: ActionSpec) -> list[Hashable]:
        parts = [part for part in actions.native if part.is_continuous == is_continuous]
        return [(part.path, index) for part in parts for index in range(math.prod(part.shape))]

    now, then = labels(new), labels(old)
    origins = by_label(now, then)
    is_renamed = len(now) == len(then) and all(x in (None, i) for i, x in enumerate(origins))
    return () if is_renamed or all(origin is None for origin in origins) else origins


def has_name(sensor: SensorSpec) -> bool:
    return not _NAMELESS.fullmatch(sensor.name)


class _Pairing:
    """Finds which old sensor each sensor was."""

    def __init__(self, new: Sensors, old: Sensors) -> None:
        self._new, self._old = new, old
        self._found: dict[int, int | None] = {}

    @property
    def origins(self) -> Origins:
        return tuple(map(self._found.get, range(len(self._new))))

    def solve(self, given: Mapping[str, str]) -> Origins:
        """Pairs as `given`, then by name, then by shape. Raises MappingNeeded if in doubt."""
        for name, was in given.items():
            self._settle(name, was)
        self._pair_in_order(lambda sensor: sensor.name if has_name(sensor) else None)
        self._pair_by_stem()
        self._pair_by_shape()
        return self.origins

    def _settle(self, name: str, was: str) -> None:
        index = _index_of(name, self._new, "sensors")
        if was == NEW:
            self._found[index] = None
            return
        free = self._open_origins()
        named = [x for x in free if was == self._old[x].name] or [x for x in free if was == str(x)]
        if not named or self._old[named[0]].kind is not self._new[index].kind:
            raise ConfigError(
                f"init_mapping.sensors.{name} is {was!r}, but no old sensor of its kind is left by "
                f"that name or position. The old ones are {self._listed_old()}. Or write {NEW}."
            )
        self._found[index] = named[0]

    def _pair_in_order(self, key: Callable[[SensorSpec], Hashable]) -> None:
        for index in self._open_places():
            sensor = self._new[index]
            for origin in self._open_origins() if key(sensor) is not None else ():
                if (key(sensor), sensor.kind) == (key(self._old[origin]), self._old[origin].kind):
                    self._found[index] = origin
                    break

    def _pair_by_stem(self) -> None:
        """Pairs sensors whose names differ only in Unity's sizes, unless several share the rest."""
        for stem in {_stem(self._old[x]) for x in self._open_origins() if has_name(self._old[x])}:
            places = [x for x in self._open_places() if _stem(self._new[x]) == stem]
            origins = [x for x in self._open_origins() if _stem(self._old[x]) == stem]
            if places and len(places) + len(origins) > 2:
                raise self._question()
        self._pair_in_order(lambda sensor: _stem(sensor) if has_name(sensor) else None)

    def _pair_by_shape(self) -> None:
        """Pairs the sensors that were renamed, or never had a name, by their shapes."""
        places, origins = self._open_places(), self._open_origins()
        if len(places) == len(origins):
            pairs = dict(zip(places, origins, strict=True))
            changed = [x for x in places if self._new[x].shape != self._old[pairs[x]].shape]
            if len(changed) <= 1:
                self._found |= {x: pairs[x] for x in places if x not in changed}
        for shape in dict.fromkeys(self._old[x].shape for x in self._open_origins()):
            places = [x for x in self._open_places() if self._new[x].shape == shape]
            origins = [x for x in self._open_origins() if self._old[x].shape == shape]
            if places and len(places) != len(origins):
                raise self._question()
            self._found |= dict(zip(places, origins, strict=False))
        for origin in self._open_origins():
            self._pair_resized(origin)

    def _pair_resized(self, origin: int) -> None:
        was = self._old[origin]
        places = [x for x in self._open_places() if self._new[x].kind is was.kind]
        if not places or not was.shape[-1]:
            return
        if has_name(was) and all(has_name(self._new[x]) for x in places):
            if any(x is not None for x in self.origins):
                return  # Another name and another size: one sensor went, and one came.
            raise self._question()
        larger = [x for x in places if self._new[x].shape[-1] >= was.shape[-1]] or places
        rivals = [x for x in self._open_origins() if self._old[x].kind is was.kind]
        if len(larger) > 1 or len(rivals) > 1:
            raise self._question()
        self._found[larger[0]] = origin

    def _question(self) -> MappingNeeded:
        self._pair_in_order(lambda sensor: sensor.shape)
        self._pair_in_order(lambda sensor: sensor.kind)
        return MappingNeeded(
            "Names and shapes do not tell which sensor was which. The old ones are "
            f"{self._listed_old()}.",
            sensor_entries(self._new, self._old, self.origins),
        )

    def _listed_old(self) -> str:
        return ", ".join(f"{old_name(self._old, i)} {[*x.shape]}" for i, x in enumerate(self._old))

    def _open_places(self) -> list[int]:
        return [index for index in range(len(self._new)) if index not in self._found]

    def _open_origins(self) -> list[int]:
        return [index for index in range(len(self._old)) if index not in self._found.values()]


def sensor_entries(new: Sensors, old: Sensors, origins: Origins) -> list[str]:
    """Returns the lines of `init_mapping` that state these origins."""
    return ["sensors:"] + [
        f"  {as_key(sensor.name)}: {NEW if origin is None else old_name(old, origin)}"
        for sensor, origin in zip(new, origins, strict=True)
    ]


def old_name(old: Sensors, index: int) -> str:
    name = old[index].name
    return as_key(name) if has_name(old[index]) and name != NEW else str(index)


def _index_of(name: str, sensors: Sensors, key: str) -> int:
    names = [sensor.name for sensor in sensors]
    if name not in names:
        raise ConfigError(
            f"init_mapping.{key}: the agent has no sensor {name!r}. Use one of {names}."
        )
    return names.index(name)


def match_readings(new: SensorSpec, old: SensorSpec, given: Sequence[str] | None) -> Origins:
    """Returns each reading's old place. Stacked frames are matched one by one, from the newest."""
    size, old_size = new.shape[-1], old.shape[-1]
    key = f"readings.{new.name}"
    if given is None and new.native and old.native and new.native.categories:
        return by_label(_categories(new), _categories(old))
    is_restacked = _stem(new) == _stem(old) and new.name != old.name
    if given is None and size == old_size and not is_restacked:
        return in_place(size, size)
    frames = frame_count(new)
    width = size // frames
    if given is not None and len(read_origins(given)) > width:
        return given_origins(key, given, size, old_size)
    old_frames = frame_count(old) if has_name(old) else _guess_frames(new, old_size, given)
    old_width = old_size // old_frames
    if given is not None:
        frame = given_origins(key, given, width, old_width)
    elif width != old_width and "RayPerception" in new.name:
        raise question_of_rays(new, width, old_width, ray_guesses(width, old_width))
    else:
        frame = in_place(width, old_width)
    return tuple(
        None if origin is None or old_frame < 0 else old_frame * old_width + origin
        for old_frame in range(old_frames - frames, old_frames)
        for origin in frame
    )


def _stem(sensor: SensorSpec) -> str:
    return _SIZED.sub("", _STACKED.sub("", sensor.name))


def frame_count(sensor: SensorSpec) -> int:
    frames = 1
    if stacked := _STACKED.match(sensor.name):
        frames = int(stacked[1])
    elif sensor.native and sensor.kind is SensorKind.VECTOR and not sensor.native.categories:
        frames = math.prod(sensor.native.shape[:-1])  # As FrameStackObservation gives them.
    return frames if frames and sensor.shape[-1] % frames == 0 else 1


def _guess_frames(new: SensorSpec, old_size: int, given: Sequence[str] | None) -> int:
    """Returns how many frames a nameless old sensor had. Raises MappingNeeded if in doubt."""
    frames = frame_count(new)
    width = new.shape[-1] // frames
    can_be_wider = old_size % frames == 0
    can_be_more = frames > 1 and 0 < width <= old_size and old_size % width == 0
    if can_be_wider and can_be_more and given is None:
        origins = (None,) * (new.shape[-1] - old_size) + tuple(range(old_size))[-new.shape[-1] :]
        wider = write_origins(in_place(width, old_size // frames))
        raise MappingNeeded(
            f"Sensor {new.name!r} had {old_size} readings: {old_size // width} frames as wide as "
            f"today's, or {frames} frames of {old_size // frames}.",
            ["readings:", f"  {as_key(new.name)}: {write_origins(origins)}  # or else {wider}"],
        )
    return frames if can_be_wider else old_size // width if can_be_more else 1


class Guess(NamedTuple):
    """A list for `init_mapping.readings`, and the change that it stands for."""

    origins: Origins
    meaning: str


def ray_layouts(width: int) -> list[tuple[int, int]]:
    """Returns each number of rays, and of readings for one, that a ray sensor could have.

    A ray has a reading for each tag, and then two more. The number of rays is odd.
    """
    return [(rays, width // rays) for rays in range(1, width // 2 + 1, 2) if width % rays == 0]


def ray_guesses(
    width: int, old_width: int, layouts: Sequence[tuple[int, int]] | None = None
) -> list[Guess]:
    """Returns the ways in which a ray sensor may have changed, the smallest change first.

    Args:
        layouts: Today's, if its readings have shown it.
    """

    def size_of_change(pair: tuple[tuple[int, int], tuple[int, int]]) -> tuple[bool, bool, int]:
        (rays, each), (old_rays, old_each) = pair
        return 1 in (rays, old_rays), rays != old_rays and each != old_each, abs(each - old_each)

    pairs = itertools.product(layouts or ray_layouts(width), ray_layouts(old_width))
    guesses: list[Guess] = []
    for (rays, each), (old_rays, old_each) in sorted(pairs, key=size_of_change):
        if guesses and 1 in (rays, old_rays) and each != old_each and rays != old_rays:
            break  # Any width could be one ray with that many tags.
        ray = (*in_place(each - 2, old_each - 2), old_each - 2, old_each - 1)
        meaning = f"{old_rays} rays with {old_each - 2} tags became {rays} with {each - 2}"
        if rays == old_rays:
            guesses.append(Guess(ray, meaning))
            continue
        for alternates, order in (True, ""), (False, ", and Alternating Ray Order is off"):
            origins = tuple(
                None if origin is None or place is None else origin * old_each + place
                for origin in _nearest_rays(rays, old_rays, alternates=alternates)
                for place in ray
            )
            guesses.append(Guess(origins, meaning + order))
    return guesses or [Guess(in_place(width, old_width), "readings changed at the end")]


def _nearest_rays(rays: int, old_rays: int, *, alternates: bool) -> Origins:
    """Pairs each ray of the sparser fan with the nearest of the other. Both span one angle."""

    def angles(count: int) -> np.ndarray:
        fan = np.linspace(-1, 1, count) if count > 1 else np.zeros(1)
        # Alternating, Unity casts straight ahead first, and then to each side in turn.
        return fan[np.argsort(np.abs(fan).round(9), kind="stable")] if alternates else fan

    distances = np.abs(angles(rays)[:, np.newaxis] - angles(old_rays))
    if rays <= old_rays:
        return tuple(distances.argmin(axis=1).tolist())
    return by_label(range(rays), distances.argmin(axis=0).tolist())


def question_of_rays(
    sensor: SensorSpec, width: int, old_width: int, guesses: Sequence[Guess]
) -> MappingNeeded:
    """Returns the error that proposes the first guess, and the second as a comment."""
    lines = [f"{as_key(sensor.name)}: {write_origins(x)}  # if {why}" for x, why in guesses[:2]]
    return MappingNeeded(
        f"The ray sensor {sensor.name!r} had {old_width} readings and has {width}. Its tags or its "
        "rays have changed, and the game does not say which. Another number of rays moves most "
        "of them, so expect the reward to fall at first even if each goes to its nearest angle.",
        ["readings:", f"  {lines[0]}", *(f"  # {line}" for line in lines[1:])],
    )


def _categories(sensor: SensorSpec) -> list[tuple[int, int]]:
    assert sensor.native
    ranges = zip(sensor.native.starts, sensor.native.categories, strict=True)
    return [(i, start + x) for i, (start, size) in enumerate(ranges) for x in range(size)]
