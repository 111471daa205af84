"""How a changed scene matches the old one, and the labels on a variable's axes."""

import enum
import json
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings.behaviors import Origins, read_origins

if TYPE_CHECKING:  # `import kerasrl` loads this module, and must not load NumPy.
    from kerasrl.data.specs import BehaviorSpec
    from kerasrl.networks.growth.copying import Scene

_YAML_WORDS = ("null", "true", "false", "yes", "no", "on", "off")

Labels = Sequence[Hashable]
Shapes = Mapping[str, tuple[int, ...]]


@attrs.frozen(kw_only=True)
class SceneMatch:
    """For each part of the scene `new`, its place in `old`, or None if it is new.

    Attributes:
        readings: For each sensor, along its last axis: readings, entities' features or channels.
        choices: For each branch.
        losses: Why the agent cannot play as it did, apart from what was removed.
    """

    old: "BehaviorSpec"
    new: "BehaviorSpec"
    sensors: Origins
    readings: tuple[Origins, ...]
    continuous: Origins
    branches: Origins
    choices: tuple[Origins, ...]
    losses: tuple[str, ...] = ()

    @staticmethod
    def unchanged(spec: "BehaviorSpec") -> "SceneMatch":
        actions = spec.actions
        return SceneMatch(
            old=spec,
            new=spec,
            sensors=tuple(range(len(spec.sensors))),
            readings=tuple(tuple(range(sensor.shape[-1])) for sensor in spec.sensors),
            continuous=tuple(range(actions.continuous_size)),
            branches=tuple(range(len(actions.branches))),
            choices=tuple(tuple(range(size)) for size in actions.branches),
        )

    @property
    def has_changed(self) -> bool:
        """Whether any weight must move."""
        goals = [[sensor.is_goal for sensor in spec.sensors] for spec in (self.old, self.new)]
        is_in_place = attrs.evolve(self, new=self.old) == SceneMatch.unchanged(self.old)
        return not is_in_place or goals[0] != goals[1]


class MappingNeeded(ConfigError):
    """The user must state the match. `guess` proposes `init_mapping`, as lines of YAML."""

    def __init__(self, doubt: str, guess: Sequence[str]) -> None:
        super().__init__(
            f"{doubt} Add this to the behavior's settings, correct it where it is wrong, and "
            f"start again:\n{as_setting(guess)}"
        )


def as_setting(lines: Sequence[str]) -> str:
    return "\n".join(["    init_mapping:", *(f"      {line}" for line in lines)])


def as_key(name: str) -> str:
    """Quotes a name, unless YAML is sure to read it as this text."""
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", name) and name.lower() not in _YAML_WORDS
    return name if is_plain else json.dumps(name, ensure_ascii=False)


def by_label(new: Sequence[Hashable], old: Sequence[Hashable]) -> Origins:
    places = {label: place for place, label in enumerate(old)}
    return tuple(places.get(label) for label in new)


def in_place(size: int, old_size: int) -> Origins:
    """Returns the origins if whatever was added or removed was at the end."""
    return by_label(range(size), range(old_size))


def given_origins(key: str, items: Sequence[str], size: int, old_size: int) -> Origins:
    """Checks the user's list, and repeats it if it describes one of several equal groups."""
    origins = read_origins(items)
    groups = size // len(origins) if origins else 1
    if groups * len(origins) != size or not groups or old_size % groups:
        raise ConfigError(
            f"init_mapping.{key} describes {len(origins)} places, but there are {size}, and there "
            f"were {old_size}. Give each of the {size} its old place, or new."
        )
    width = old_size // groups
    if beyond := [origin for origin in origins if origin is not None and origin >= width]:
        raise ConfigError(
            f"init_mapping.{key} names the old place {beyond[0]}, but there were only {width}"
            f"{f' in each of {groups} groups' if groups > 1 else ''}. Count from 0."
        )
    return tuple(
        None if origin is None else group * width + origin
        for group in range(groups)
        for origin in origins
    )


class Fill(enum.Enum):
    """The first value of an entry with a new label."""

    ZERO = enum.auto()
    FRESH = enum.auto()  # As in an untrained network.
    BRANCH_MEAN = enum.auto()  # The mean of its branch's old choices, or zero in a new branch.
    VALUE = enum.auto()  # The same, but in a new branch the mean of all old ones.


class ChoiceLabel(NamedTuple):
    """The label of a discrete choice's output. `part` tells apart several for one choice."""

    branch: Hashable
    number: Hashable
    part: int = 0


class Axis(NamedTuple):
    """One axis of a variable, with a label for each entry. Entries are copied by label."""

    number: int
    labels: Labels
    fill: Fill = Fill.ZERO


@attrs.frozen(eq=False, kw_only=True)
class Growth:
    """How a learner's own layers depend on the scene. Bodies and heads need no declaration.

    Attributes:
        axes: Given a variable's name, the scene and all variables' shapes, returns its axis that
            depends on the scene, or None.
        optional_layers: Variables that only some scenes have, by the end of their names, and
            whether they start as ZERO or FRESH.
    """

    axes: Callable[[str, "Scene", Shapes], Axis | None] = lambda *_: None
    optional_layers: Mapping[str, Fill] = attrs.field(factory=dict)
