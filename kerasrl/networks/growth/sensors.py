"""Finds which old sensor each sensor was, and where its readings lay."""

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence

from kerasrl.errors import ConfigError
from kerasrl.networks.growth.origins import (
    MappingNeeded,
    as_key,
    by_label,
    given_origins,
    in_place,
)
from kerasrl.settings.mapping import NEW, Origins, read_origins, write_origins
from kerasrl.spaces.specs import SensorKind, SensorSpec

# Unity writes sizes into its names, as in StackingSensor_size3_VectorSensor_size8.
_STACKED = re.compile(r"^StackingSensor_size([1-9][0-9]{0,3})_")
_SIZED = re.compile(r"(?<=^VectorSensor)_size[0-9]+")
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
    pairing.pair_in_order(lambda sensor: _stem(sensor) if has_name(sensor) else None)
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
    frames = _frames(new)
    width = size // frames
    if given is not None and len(read_origins(given)) > width:
        return given_origins(key, given, size, old_size)
    old_frames = _frames(old) if has_name(old) else _guess_frames(new, old_size, given)
    old_width = old_size // old_frames
    if given is not None:
        frame = given_origins(key, given, width, old_width)
    elif width != old_width and "RayPerception" in new.name:
        raise _question_of_rays(new, width, old_width)
    else:
        frame = in_place(width, old_width)
    return tuple(
        None if origin is None or old_frame < 0 else old_frame * old_width + origin
        for old_frame in range(old_frames - frames, old_frames)
        for origin in frame
    )


def _stem(sensor: SensorSpec) -> str:
    return _SIZED.sub("", _STACKED.sub("", sensor.name))


def _frames(sensor: SensorSpec) -> int:
    frames = 1
    if stacked := _STACKED.match(sensor.name):
        frames = int(stacked[1])
    elif sensor.native and sensor.kind is SensorKind.VECTOR and not sensor.native.categories:
        frames = math.prod(sensor.native.shape[:-1])  # As FrameStackObservation gives them.
    return frames if frames and sensor.shape[-1] % frames == 0 else 1


def _guess_frames(new: SensorSpec, old_size: int, given: Sequence[str] | None) -> int:
    """Either the frames have become wider, or there are more of them."""
    frames = _frames(new)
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


def _question_of_rays(sensor: SensorSpec, width: int, old_width: int) -> MappingNeeded:
    """A ray has a reading for each tag, and then two more. The number of rays is odd."""
    counts = range(1, max(min(width, old_width) // 2, 1) + 1, 2)
    rays = max(count for count in counts if width % count == old_width % count == 0)
    each, old_each = width // rays, old_width // rays
    guess, meaning = in_place(width, old_width), "rays added or removed"
    if rays > 1:
        guess = (*in_place(each - 2, old_each - 2), old_each - 2, old_each - 1)
        meaning = f"for each of {rays} rays, if tags were added or removed"
    return MappingNeeded(
        f"Sensor {sensor.name!r} had {old_width} readings and has {width}. Its tags or its rays "
        "have changed, and the game does not say which.",
        ["readings:", f"  {as_key(sensor.name)}: {write_origins(guess)}  # {meaning}"],
    )


def _categories(sensor: SensorSpec) -> list[tuple[int, int]]:
    assert sensor.native
    ranges = zip(sensor.native.starts, sensor.native.categories, strict=True)
    return [(i, start + x) for i, (start, size) in enumerate(ranges) for x in range(size)]
