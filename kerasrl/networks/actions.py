"""Actions as the input of a network."""

import tensorflow as tf

from kerasrl.networks.branches import Branches
from kerasrl.spaces.specs import ActionSpec


def flat_size(actions: ActionSpec) -> int:
    return actions.continuous_size + actions.num_choices


def flat_actions(continuous: tf.Tensor, discrete: tf.Tensor, actions: ActionSpec) -> tf.Tensor:
    """[..., flat_size]: the continuous part, then each branch's choice, one-hot."""
    return tf.concat([continuous, Branches(actions.branches).one_hot(discrete)], axis=-1)
