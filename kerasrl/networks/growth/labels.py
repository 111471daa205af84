"""The labels on a variable's axis. Learners declare them before TensorFlow is loaded."""

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

if TYPE_CHECKING:
    from kerasrl.networks.growth.axes import Scene

Labels = Sequence[Hashable]
Shapes = Mapping[str, tuple[int, ...]]


class Fill(enum.Enum):
    """What an entry with a new label starts as."""

    ZERO = enum.auto()
    FRESH = enum.auto()  # As in an untrained network.
    BRANCH_MEAN = enum.auto()  # The mean of its branch's old choices, or zero in a new branch.
    VALUE = enum.auto()  # The same, but in a new branch the mean of all old ones.


class Choice(NamedTuple):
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
