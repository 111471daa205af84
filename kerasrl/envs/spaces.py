"""Describes Gymnasium's spaces as a BehaviorSpec. `converters.py` translates their values."""

import math
from collections.abc import Container, Iterable, Iterator

import numpy as np
from gymnasium import spaces

from kerasrl.data.converters import MASK_KEY, show_path
from kerasrl.data.specs import (
    ActionSpec,
    BehaviorSpec,
    ExportTarget,
    NativeAction,
    NativeObservation,
    NativePath,
    PythonSource,
    SensorSpec,
)
from kerasrl.errors import EnvError

_Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary

# Anything smaller is a board or a table. The shorter limit is for what is plainly a picture.
_MIN_IMAGE_SIDE = 20
_MIN_PICTURE_SIDE = 8
_MAX_INTEGER_CHOICES = 1024
# Many environments write the largest float for "no bound".
_UNBOUNDED = 1e30


def describe_spaces(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    *,
    image_order: str = "auto",
    source: PythonSource | None = None,
) -> BehaviorSpec:
    """Returns a spec with a sensor for each observed array, and the actions side by side."""
    actions = _describe_actions(action_space)
    texts = list(text_paths(observation_space))
    leaves = list(_leaves(observation_space, "observation", left_out=texts))
    leaves = leaves or list(_leaves(observation_space, "observation"))  # This refuses the text.
    if actions.branches:
        leaves = [(path, leaf) for path, leaf in leaves if path[:1] != (MASK_KEY,)] or leaves
    sensors = tuple(_sensor(path, leaf, image_order) for path, leaf in leaves)
    return BehaviorSpec(sensors, actions, ExportTarget.ONNX, source)


def text_paths(space: spaces.Space, path: NativePath = ()) -> Iterator[NativePath]:
    """Yields the parts of an observation that get no sensor: `Text`, or MiniGrid's mission."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _parts(space):
            yield from text_paths(part, (*path, key))
    elif getattr(getattr(space, "dtype", None), "kind", None) == "U":
        yield path


def _parts(space: spaces.Dict | spaces.Tuple) -> Iterable[tuple[str | int, spaces.Space]]:
    return space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)


def _leaves(
    space: spaces.Space, role: str, path: NativePath = (), left_out: Container[NativePath] = ()
) -> Iterator[tuple[NativePath, _Leaf]]:
    # An action is built from its paths, in which a number means a Tuple.
    key_types = {str} if role == "action" else {str, int}
    is_nest = isinstance(space, spaces.Tuple) or (
        isinstance(space, spaces.Dict) and {type(key) for key in space.spaces} <= key_types
    )
    if isinstance(space, _Leaf) and math.prod(space.shape or ()) > 0:
        yield path, space
    elif is_nest and isinstance(space, spaces.Dict | spaces.Tuple) and space.spaces:
        for key, part in _parts(space):
            yield from _leaves(part, role, (*path, key), left_out)
    elif path not in left_out:
        raise EnvError(
            f"The environment's {role}_space{show_path(path)} is {space}, which kerasrl cannot "
            f"use. {_remedy(space)}"
        )


def _remedy(space: object) -> str:
    if type(space).__module__.startswith("gym."):
        return "It is a space of the old package gym. Take it from gymnasium.spaces."
    if isinstance(space, dict | list | tuple):
        return "Put its parts into a gymnasium.spaces.Dict or Tuple."
    return (
        "Wrap the environment so that it has only Box, Discrete, MultiDiscrete and MultiBinary "
        "spaces, alone or in a Tuple or a Dict with string keys, and none of them empty."
    )


def _sensor(path: NativePath, space: _Leaf, image_order: str) -> SensorSpec:
    name = "/".join(map(str, path)) or "observation"
    shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, starts = _choices(space)
        native = NativeObservation(
            path=path, shape=shape, dtype=dtype, categories=sizes, starts=starts
        )
        return SensorSpec(name, (sum(sizes),), native=native)

    has_pixels = isinstance(space, spaces.Box) and dtype == "uint8" and space.high.max() == 255
    axes = _image_axes(shape, has_pixels, image_order)
    if axes is None:
        native = NativeObservation(path=path, shape=shape, dtype=dtype)
        return SensorSpec(name, (math.prod(shape),), native=native)

    height, width, *channels = (shape[axis] for axis in axes)
    native = NativeObservation(
        path=path, shape=shape, dtype=dtype, axes=() if list(axes) == sorted(axes) else axes
    )
    image_shape = (height, width, math.prod(channels))
    return SensorSpec(name, image_shape, "uint8" if has_pixels else "float32", native=native)


def _image_axes(shape: tuple[int, ...], has_pixels: bool, order: str) -> tuple[int, ...] | None:
    """Returns the axes in the order height, width, frames, channels; None for no image."""
    axes: tuple[int, ...]
    if len(shape) == 2 and has_pixels:
        axes = (0, 1)
    elif len(shape) in (3, 4):
        is_last = shape[-1] <= shape[-3] if order == "auto" else order == "channels_last"
        if len(shape) == 3:
            axes = (0, 1, 2) if is_last else (1, 2, 0)
        else:
            axes = (1, 2, 0, 3) if is_last else (2, 3, 0, 1)
    else:
        return None
    min_side = _MIN_PICTURE_SIDE if has_pixels and len(shape) > 2 else _MIN_IMAGE_SIDE
    return axes if min(shape[axes[0]], shape[axes[1]]) >= min_side else None


def _describe_actions(action_space: spaces.Space) -> ActionSpec:
    low: list[float] = []
    high: list[float] = []
    branches: list[int] = []
    starts: list[int] = []
    native = []
    for path, space in _leaves(action_space, "action"):
        is_continuous = False
        if isinstance(space, spaces.Box) and space.low.dtype.kind == "f":
            is_continuous = True
            low += _bounds(space.low, inward=np.inf)
            high += _bounds(space.high, inward=-np.inf)
        else:
            sizes, firsts = _choices(space)
            branches += sizes
            starts += firsts
        shape = tuple(map(int, space.shape or ()))
        native.append(
            NativeAction(
                path=path, shape=shape, dtype=str(space.dtype), is_continuous=is_continuous
            )
        )
    return ActionSpec(
        len(low), tuple(branches), tuple(low), tuple(high), tuple(starts), tuple(native)
    )


def _bounds(bounds: np.ndarray, *, inward: float) -> list[float]:
    """Rounds to float32 toward the inside, so that a clipped action is still in its space."""
    exact = bounds.astype(np.float64).ravel()
    exact = np.where(np.abs(exact) < _UNBOUNDED, exact, np.copysign(np.inf, exact))
    rounded = exact.astype(np.float32)
    is_outside = rounded < exact if inward > 0 else rounded > exact
    return list(np.where(is_outside, np.nextafter(rounded, np.float32(inward)), rounded).tolist())


def _choices(space: _Leaf) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns, for each element, how many values it can take, and the first of them."""
    if isinstance(space, spaces.Discrete):
        return (int(space.n),), (int(space.start),)
    if isinstance(space, spaces.MultiDiscrete):
        return _integers(space.nvec), _integers(space.start)
    if isinstance(space, spaces.MultiBinary):
        count = math.prod(space.shape)
        return (2,) * count, (0,) * count
    starts = _integers(space.low)
    sizes = tuple(end - start + 1 for start, end in zip(starts, _integers(space.high), strict=True))
    if max(sizes) > _MAX_INTEGER_CHOICES:
        raise EnvError(
            f"The action space {space} has more than {_MAX_INTEGER_CHOICES} choices for one "
            "element. Give it a float dtype, and round the action in the environment."
        )
    return sizes, starts


def _integers(values: np.ndarray) -> tuple[int, ...]:
    return tuple(int(value) for value in values.flat)
