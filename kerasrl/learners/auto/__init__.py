"""Declares `trainer_type: auto`, without importing TensorFlow. The update is in `update.py`."""

from typing import TYPE_CHECKING

from kerasrl.learners.algorithm import Algorithm, Arrays, GameFacts, LearnerState, Proposal
from kerasrl.learners.auto.settings import DEFAULTS, AutoSettings, doubts, is_board, own_timing
from kerasrl.networks.growth.labels import Axis, ChoiceLabel, Fill, Growth, Shapes

if TYPE_CHECKING:
    from kerasrl.learners.protocol import Learner, LearnerSetup, ValueFunction
    from kerasrl.networks.growth.copying import Scene


def _suits(game: GameFacts) -> bool:
    return game.is_unity and not any(map(is_board, game.sensors))


PROPOSAL = Proposal(
    suits=_suits,
    lines=[
        ("trainer_type: auto", "nothing to tune; ppo needs more steps, but less time for each"),
        ("max_steps: 200000", "decisions of all agents together"),
        ("# To end the run once the score has stopped rising:", ""),
        ("# stop_on_plateau: true", ""),
        ("# If the agent must remember what it saw:", ""),
        ("# network_settings: {memory: {memory_size: 128, sequence_length: 16}}", ""),
    ],
    otherwise="Try it with `--trainer auto` too, which often needs fewer steps.",
)


def _axes(name: str, scene: "Scene", shapes: Shapes) -> Axis | None:
    if name.endswith(("critics/kernel_0", "critics/gated_kernel")):
        return Axis(1, [*scene.encoded(name), *scene.remembered, *scene.continuous])
    if name.endswith("critics/teammate_kernel"):
        return Axis(1, scene.encoded(name))
    if name.endswith("critics/gate_kernel"):
        return Axis(-2, scene.goals(name))
    if name.endswith(("critics/kernel", "critics/bias")):
        blocks = [ChoiceLabel("state", 0), *scene.choices]
        bins = range(shapes[name][-1] // len(blocks))
        labels = [block._replace(part=part) for block in blocks for part in bins]
        return Axis(-1, labels, Fill.BRANCH_MEAN)
    if name == "log_temperatures":
        return Axis(0, ["continuous", *scene.branches], Fill.FRESH)
    return None


def _upgrade(values: Arrays, version: int) -> Arrays:
    """Version 1 counted cloning in updates of four steps each, and read a memory with no gain."""
    import numpy as np

    values = dict(values)
    if "cloning_updates" in values:
        values["cloned_steps"] = 4 * values.pop("cloning_updates")
    if "policy/body/memory/kernel" in values:
        values["memory_gain"] = np.ones((), np.float32)
    return values


STATE = LearnerState(
    version=2,
    upgrade=_upgrade,
    # The rewards may be others now.
    of_one_run=(
        *("auto_optimizer/", "temperature_optimizer/", "is_pretrained", "cloned_steps"),
        *("returns/", "largest_return", "surprise_", "fresh_rows", "novelty/", "recall/"),
    ),
    # SAC's have the same name, but are in the units of unscaled rewards.
    of_this_learner=("log_temperatures",),
    growth=Growth(
        axes=_axes,
        optional_layers={"critics/gate_kernel": Fill.FRESH, "critics/gated_kernel": Fill.ZERO},
    ),
)


def _make_learner(setup: "LearnerSetup") -> "Learner":
    from kerasrl.learners.auto.learner import Auto

    return Auto(setup)


def _make_values(setup: "LearnerSetup") -> "ValueFunction":
    from kerasrl.learners.auto.learner import AutoValues

    return AutoValues(setup)


AUTO = Algorithm(
    name="auto",
    settings=AutoSettings,
    make_learner=_make_learner,
    make_value_function=_make_values,
    head="tempered",
    state=STATE,
    doubts=doubts,
    defaults=DEFAULTS,
    pace=own_timing,
    proposal=PROPOSAL,
    shares_hyperparameters=False,
    always_normalizes=True,
    scales_rewards=True,
    credits_groups=True,
    searches_when_stuck=True,
    learns_during_play=True,
    needs_teammates=True,
    segment_length=8,
    announces_plateau=True,
)
