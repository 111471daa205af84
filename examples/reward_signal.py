"""A reward signal of your own: it pays for states that an autoencoder cannot yet rebuild."""

import keras
import tensorflow as tf

from kerasrl import BehaviorSpec, Transitions


class Novelty(keras.Model):
    """Made as `Novelty(spec, **options)`. It reads the first sensor, which must be a vector."""

    def __init__(self, spec: BehaviorSpec, bottleneck: int = 2) -> None:
        super().__init__()
        (size,) = spec.sensors[0].shape
        self.encode = keras.layers.Dense(bottleneck, activation="tanh")
        self.decode = keras.layers.Dense(size)

    def rewards(self, batch: Transitions) -> tf.Tensor:
        """One number for each step, before `strength`."""
        state = batch.next_observations[0]
        return tf.reduce_mean(tf.square(self.decode(self.encode(state)) - state), axis=1)

    def training_loss(
        self, batch: Transitions, seed: tf.Tensor
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """What to minimize, and metrics by TensorBoard tag. Padding has `valid` 0."""
        loss = tf.reduce_sum(self.rewards(batch) * batch.valid) / tf.reduce_sum(batch.valid)
        return loss, {"Losses/Novelty Loss": loss}
