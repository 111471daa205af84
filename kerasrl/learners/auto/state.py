"""What `auto` declares about its saved variables. It imports no TensorFlow."""

from typing import TYPE_CHECKING

from kerasrl.learners.state import Arrays, LearnerState
from kerasrl.networks.growth.labels import Axis, Choice, Fill, Growth, Shapes

if TYPE_CHECKING:
    from kerasrl.networks.growth.axes import Scene


def _axes(name: str, scene: "Scene", shapes: Shapes) -> Axis | None:
    if name.endswith(("critics/kernel_0", "critics/gated_kernel")):
        return Axis(1, [*scene.encoded(name), *scene.remembered, *scene.continuous])
    if name.endswith("critics/teammate_kernel"):
        return Axis(1, scene.encoded(name))
    if name.endswith("critics/gate_kernel"):
        return Axis(-2, scene.goals(name))
    if name.endswith(("critics/kernel", "critics/bias")):
        blocks = [Choice("state", 0), *scene.choices]
        bins = range(shapes[name][-1] // len(blocks))
        labels = [block._replace(part=part) for block in blocks for part in bins]
        return Axis(-1, labels, Fill.BRANCH_MEAN)
    if name == "log_temperatures":
        return Axis(0, ["continuous", *scene.branches], Fill.FRESH)
    return None


def _upgrade(values: Arrays, version: int) -> Arrays:
    """Version 1 counted cloning in updates, of four steps each. Its critics saw no teammates."""
    if "cloning_updates" not in values:
        return values
    values = dict(values)
    values["cloned_steps"] = 4 * values.pop("cloning_updates")
    return values


STATE = LearnerState(
    version=2,
    upgrade=_upgrade,
    # The rewards may be others now.
    of_one_run=(
        *("auto_optimizer/", "temperature_optimizer/", "is_pretrained", "cloned_steps"),
        *("returns/", "largest_return", "surprise_", "fresh_rows", "novelty/"),
    ),
    # SAC's have the same name, but are in the units of unscaled rewards.
    of_this_learner=("log_temperatures",),
    growth=Growth(
        axes=_axes,
        optional_layers={"critics/gate_kernel": Fill.FRESH, "critics/gated_kernel": Fill.ZERO},
    ),
)
