"""Fits `auto`'s sizes to a game, by rules that rest on its shapes and its count of agents.

No rule reads the clock, so a seed fixes a run.
"""

import math
from collections.abc import Iterable, Sequence

import attrs
import keras
import numpy as np

from kerasrl.data.specs import BehaviorSpec, SensorKind
from kerasrl.learners.auto.batches import BatchShape
from kerasrl.learners.auto.settings import AutoSettings, is_board, largest_shift
from kerasrl.networks.policy import Policy

LEGS = 4
"""With this many continuous actions or more, an agent is taken for a body with joints."""
MANY_JOINTS = 6
"""A body with this many falls over under held noise, and long returns blur each joint's part."""

FEW_READINGS = 16
"""From more, and without joints, Muon's closer fit mostly learns the replay's luck by heart."""

EXCHANGE_BUDGET = 280e6
"""The multiplications that one core does in a typical exchange of 9 ms, and half as many again."""

_USUAL_AGENTS, _MOST_AGENTS = 8, 16
_PER_PIXEL = 100  # multiplications in the convolutions of `simple`, for each value of an image
_SEQUENCE_BATCHES = 3  # Steps of one sequence are alike, so a minibatch takes more of them.
_SHORTEST_SEQUENCE = 8


def sized(settings: AutoSettings, spec: BehaviorSpec) -> AutoSettings:
    """Fills in the hyperparameters that were left to the rules, except `steps_per_update`."""
    joints = spec.actions.continuous_size
    readings = sum(math.prod(sensor.shape) for sensor in spec.sensors)
    has_legs, has_many = joints >= LEGS, joints >= MANY_JOINTS
    # From pictures that are not shifted, the critics learn the luck of later steps by heart.
    has_fixed_images = any(
        x.kind is SensorKind.IMAGE and not (settings.shift_images and largest_shift(x))
        for x in spec.sensors
    )
    is_stepwise = not joints and any(map(is_board, spec.sensors))  # A held move overshoots there.
    return attrs.evolve(
        settings,
        # The actor finds the actions that a single critic overrates, and then puts off every end.
        critics=settings.critics or (2 if joints else 1),
        deviation=settings.deviation or (0.2 if has_legs else 0.1),
        muon=(has_legs or readings <= FEW_READINGS) if settings.muon is None else settings.muon,
        return_steps=settings.return_steps or (1 if has_fixed_images else 2 if has_many else 3),
        noise_hold=settings.noise_hold or (1 if has_many or is_stepwise else 8 if has_legs else 16),
    )


def batch_shape(
    settings: AutoSettings, policy: Policy, episode_lengths: Sequence[int], teammates: int
) -> BatchShape:
    """Returns single strides of n steps or, with memory, sequences as long as most episodes."""
    assert settings.return_steps
    if not policy.settings.memory:
        # Images cost by the row, and twice the updates of half the size learn more.
        divisor = 2 if _image_values(policy.spec) and not settings.steps_per_update else 1
        return BatchShape(-(-settings.batch_size // divisor), 1, settings.return_steps, teammates)
    length = policy.settings.memory.sequence_length
    if len(episode_lengths):
        usual = max(np.quantile(episode_lengths, 0.7), _SHORTEST_SEQUENCE)
        length = min(length, 2 ** math.ceil(math.log2(usual)))
    return BatchShape(
        max(2, _SEQUENCE_BATCHES * settings.batch_size // length), length, 1, teammates
    )


def steps_per_update(
    policy: Policy,
    critics: keras.Model,
    reward_models: Iterable[keras.Model],
    shape: BatchShape,
    agents: int,
    *,
    uses_muon: bool,
) -> int:
    """Returns the ratio at which updates keep up with so many agents, at a typical pace."""
    actions, convolved = policy.spec.actions, _PER_PIXEL * _image_values(policy.spec)

    def size(model: keras.Model) -> int:
        return sum(math.prod(weight.shape) for weight in model.trainable_weights)

    # A pass with gradients counts as three, and the next state takes one more.
    per_row = 4 * (size(policy) + convolved) + (6 if actions.continuous_size else 4) * size(critics)
    per_row += 2 * shape.teammates * convolved
    per_row += shape.steps * sum(size(model) + 2 * convolved for model in reward_models)
    if policy.memory_size:  # It needs the updates more than the steps, so a crowd waits for them.
        agents //= 2
    per_step = EXCHANGE_BUDGET / np.clip(agents, _USUAL_AGENTS, _MOST_AGENTS)
    # Muon's updates cost a third more, and only continuous actions gain from more of them.
    joints = actions.continuous_size
    fewest = 2 if joints >= LEGS else 5 if uses_muon and not joints else 3
    return max(fewest, round(shape.windows * shape.strides * per_row / per_step))


def _image_values(spec: BehaviorSpec) -> int:
    return sum(math.prod(x.shape) for x in spec.sensors if x.kind is SensorKind.IMAGE)
