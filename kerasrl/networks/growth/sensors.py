"""Finds which old sensor each sensor was, and where its readings lay."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kerasrl.data.specs import SensorKind, SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.networks.growth.labels import MappingNeeded, as_key, by_label, given_origins, in_place
from kerasrl.settings.behaviors import NEW, Origins, read_origins, write_origins

# Unity writes sizes into its names, as in StackingSensor_size3_VectorSensor_size8.
_STACKED = re.compile(r"^StackingSensor_size([1-9][0-9]{0,3})_")
_SIZED = re.compile(r"(?<=^VectorSensor_size)[0-9]+\Z")
_NAMELESS = re.compile(r"(obs_[0-9]+)?")

Sensors = Sequence[SensorSpec]


def has_name(sensor: SensorSpec) -> bool:
    return not _NAMELESS.fullmatch(sensor.name)


def match_sensors(new: Sensors, old: Sensors, given: Mapping[str, str]) -> Origins:
    """By the user's word, then by name, and then by shape.

    Raises:
        MappingNeeded: If that leaves a choice.
    """
    pairing = _Pairing(new, old)
    for name, was in given.items():
        pairing.settle(name, was)
    pairing.pair_in_order(lambda sensor: sensor.name if has_name(sensor) else None)
    pairing.pair_by_stem()
    pairing.pair_by_shape()
    return pairing.origins


class _Pairing:
    def __init__(self, new: Sensors, old: Sensors) -> None:
        self._new, self._old = new, old
        self._found: dict[int, int | None] = {}

    @property
    def origins(self) -> Origins:
        return tuple(map(self._found.get, range(len(self._new))))

    def settle(self, name: str, was: str) -> None:
        index = index_of(name, self._new, "sensors")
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

    def pair_in_order(self, key: Callable[[SensorSpec], Hashable]) -> None:
        for index in self._open_places():
            sensor = self._new[index]
            for origin in self._open_origins() if key(sensor) is not None else ():
                if (key(sensor), sensor.kind) == (key(self._old[origin]), self._old[origin].kind):
                    self._found[index] = origin
                    break

    def pair_by_stem(self) -> None:
        """Pairs sensors whose names differ only in Unity's sizes, unless several share the rest."""
        for stem in {_stem(self._old[x]) for x in self._open_origins() if has_name(self._old[x])}:
            places = [x for x in self._open_places() if _stem(self._new[x]) == stem]
            origins = [x for x in self._open_origins() if _stem(self._old[x]) == stem]
            if places and len(places) + len(origins) > 2:
                raise self._question()
        self.pair_in_order(lambda sensor: _stem(sensor) if has_name(sensor) else None)

    def pair_by_shape(self) -> None:
        """For sensors that were renamed, or never had a name."""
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
        self.pair_in_order(lambda sensor: sensor.shape)
        self.pair_in_order(lambda sensor: sensor.kind)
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
    """The lines of `init_mapping` that say this."""
    return ["sensors:"] + [
        f"  {as_key(sensor.name)}: {NEW if origin is None else old_name(old, origin)}"
        for sensor, origin in zip(new, origins, strict=True)
    ]


def old_name(old: Sensors, index: int) -> str:
    name = old[index].name
    return as_key(name) if has_name(old[index]) and name != NEW else str(index)


def index_of(name: str, sensors: Sensors, key: str) -> int:
    names = [sensor.name for sensor in sensors]
    if name not in names:
        raise ConfigError(
            f"init_mapping.{key}: the agent has no sensor {name!r}. Use one of {names}."
        )
    return names.index(name)


def match_readings(new: SensorSpec, old: SensorSpec, given: Sequence[str] | None) -> Origins:
    """Along the last axis. Each frame of a stack has its own end, and the newest frame is last."""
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
    """Either the frames have become wider, or there are more of them."""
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
    guesses = []
    for (rays, each), (old_rays, old_each) in sorted(pairs, key=size_of_change):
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
    """Offers the first guess, and the next one as a comment."""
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
