"""Curiosity and RND.

Pathak et al. 2017, arXiv:1705.05363, and Burda et al. 2018, arXiv:1810.12894.
"""

import keras
import tensorflow as tf

from kerasrl.data.batches import Transitions
from kerasrl.data.specs import BehaviorSpec
from kerasrl.networks.body import Body
from kerasrl.networks.compiled import Metrics
from kerasrl.networks.distributions import Branches, flat_actions, flat_size
from kerasrl.networks.layers import Dense, Seeds, constant, glorot, he
from kerasrl.networks.losses import choice_cross_entropy, masked_mean
from kerasrl.settings import NetworkSettings

HIDDEN_UNITS = 256
FORWARD_SHARE = 0.2  # β of eq. 7
LOSS_SCALE = 10.0


class Curiosity(keras.Model):
    """Rewards surprise, in features that are learned by guessing which action was taken."""

    def __init__(
        self, spec: BehaviorSpec, network: NetworkSettings, *, max_reward: float, seed: int
    ) -> None:
        super().__init__(name="curiosity")
        seeds = Seeds(seed)

        def two_layers(inputs: int, outputs: int, name: str) -> list[keras.layers.Layer]:
            first, second = he(1.0, next(seeds)), glorot(next(seeds))
            return [
                Dense(
                    inputs, HIDDEN_UNITS, initializer=first, activation="swish", name=f"{name}_0"
                ),
                Dense(HIDDEN_UNITS, outputs, initializer=second, name=f"{name}_1"),
            ]

        self.actions = spec.actions
        self.max_reward = max_reward
        self.features = Body(spec.sensors, network, seed=next(seeds), name="features")
        width, action_size = self.features.width, flat_size(spec.actions)
        self.inverse_model = two_layers(2 * width, action_size, "inverse")
        self.forward_model = two_layers(width + action_size, width, "forward")
        # An untrained model's surprise says nothing about the world.
        self.has_learned = self.add_weight((), constant(0), trainable=False, name="has_learned")
        self.built = True

    def rewards(self, batch: Transitions) -> tf.Tensor:
        surprise = self._forward_error(batch, *self._encode(batch))
        return tf.minimum(surprise, self.max_reward) * self.has_learned

    def training_loss(self, batch: Transitions, seed: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        features = self._encode(batch)
        forward_loss = masked_mean(self._forward_error(batch, *features), batch.valid)
        inverse_loss = masked_mean(self._inverse_error(batch, *features), batch.valid)
        self.has_learned.assign(1.0)
        loss = LOSS_SCALE * (FORWARD_SHARE * forward_loss + (1 - FORWARD_SHARE) * inverse_loss)
        return loss, {
            "Losses/Curiosity Forward Loss": forward_loss,
            "Losses/Curiosity Inverse Loss": inverse_loss,
        }

    def _encode(self, batch: Transitions) -> tuple[tf.Tensor, tf.Tensor]:
        return self.features(batch.observations)[0], self.features(batch.next_observations)[0]

    def _forward_error(self, batch: Transitions, now: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
        """Returns eq. 5. As in ML-Agents, its gradient also reaches the next features."""
        actions = flat_actions(batch.continuous_actions, batch.discrete_actions, self.actions)
        hidden, output = self.forward_model
        return 0.5 * tf.reduce_sum(
            tf.square(output(hidden(tf.concat([now, actions], 1))) - after), 1
        )

    def _inverse_error(self, batch: Transitions, now: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
        """Returns eq. 3: squared error for continuous actions, cross-entropy for branches."""
        hidden, output = self.inverse_model
        guess = output(hidden(tf.concat([now, after], 1)))
        continuous, logits = tf.split(guess, [self.actions.continuous_size, -1], axis=1)
        squared_error = tf.reduce_sum(tf.square(continuous - batch.continuous_actions), axis=1)
        if not (branches := Branches(self.actions.branches)):
            return squared_error
        log_probs = branches.log_softmax(logits)
        return squared_error + choice_cross_entropy(log_probs, batch.discrete_actions, branches)


class RND(keras.Model):
    """Rewards novelty: the error of a predictor that learns to copy a fixed random network."""

    def __init__(self, spec: BehaviorSpec, network: NetworkSettings, *, seed: int) -> None:
        super().__init__(name="rnd")
        seeds = Seeds(seed)
        self.predictor = Body(spec.sensors, network, seed=next(seeds), name="predictor")
        self.target = Body(spec.sensors, network, seed=next(seeds), name="target")
        self.target.trainable = False
        self.built = True

    def rewards(self, batch: Transitions) -> tf.Tensor:
        prediction, _ = self.predictor(batch.observations)
        target, _ = self.target(batch.observations)
        return tf.reduce_sum(tf.square(prediction - tf.stop_gradient(target)), axis=1)

    def training_loss(self, batch: Transitions, seed: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        loss = masked_mean(self.rewards(batch), batch.valid)
        return loss, {"Losses/RND Loss": loss}
