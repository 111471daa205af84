"""What a learner declares about its saved variables. It imports no TensorFlow."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import numpy as np

from kerasrl.errors import CheckpointError
from kerasrl.networks.growth.labels import Axis, Fill, Growth, Shapes

if TYPE_CHECKING:
    from kerasrl.networks.growth.axes import Scene

Arrays = dict[str, np.ndarray]


@attrs.frozen(eq=False, kw_only=True)
class LearnerState:
    """All that saving, resuming and starting from another run know of a learner's variables.

    Attributes:
        version: Stored in each checkpoint. Raise it when variables change their names or meaning.
        upgrade: Given an earlier version's variables and that version, returns today's. Whatever
            it leaves out, or leaves in another shape, starts afresh.
        of_one_run: The variables, by the start of their names, that no new run takes.
        of_this_learner: Those that a new run takes only from a run of the same `trainer_type`.
        growth: How its own layers are carried into a changed scene.
    """

    version: int = 1
    upgrade: Callable[[Arrays, int], Arrays] = lambda values, _: values
    of_one_run: tuple[str, ...] = ()
    of_this_learner: tuple[str, ...] = ()
    growth: Growth = attrs.Factory(Growth)

    def upgraded(self, values: Arrays, version: int, checkpoint: Path) -> Arrays:
        """Returns a checkpoint's variables as today's version has them."""
        if version > self.version:
            raise CheckpointError(
                f"{checkpoint} was saved by version {version} of its learner, and this is version "
                f"{self.version}. Upgrade kerasrl, or the plug-in that trained it."
            )
        return values if version == self.version else self.upgrade(values, version)


def _sac_axes(name: str, scene: "Scene", _: Shapes) -> Axis | None:
    if name == "log_temperatures":
        return Axis(0, ["continuous", *scene.branches], Fill.FRESH)
    return None


def _poca_axes(name: str, scene: "Scene", _: Shapes) -> Axis | None:
    if name == "team_critic/observation/kernel":
        return Axis(0, scene.encoded(name))
    if name == "team_critic/observation_action/kernel":
        return Axis(0, [*scene.encoded(name), *scene.continuous, *scene.choices])
    return None


SAC_STATE = LearnerState(growth=Growth(axes=_sac_axes))
POCA_STATE = LearnerState(growth=Growth(axes=_poca_axes))
