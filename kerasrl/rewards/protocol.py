"""What GAIL, curiosity, RND and users' own reward models have in common."""

from typing import Protocol

import tensorflow as tf

from kerasrl.experience.batches import Transitions
from kerasrl.optimization.compiled import Metrics


class RewardModel(Protocol):
    """A Keras Model that scores steps. It has all its variables once it is constructed.

    Both methods are traced into a graph. Their observations are float32: pixels run from 0 to 1,
    and vectors are standardized if the signal's `network_settings` say `normalize`.
    """

    def rewards(self, batch: Transitions) -> tf.Tensor:
        """[N] rewards, before `strength`. Changes no state."""

    def training_loss(self, batch: Transitions, seed: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """The scalar to minimize, and scalar metrics by TensorBoard tag.

        Runs once per gradient step, so state that is not learned by gradient may move here.
        `seed` is for TensorFlow's stateless random functions.
        """
