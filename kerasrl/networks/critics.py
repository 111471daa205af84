"""The critics of PPO, SAC and MA-POCA."""

import re
from collections.abc import Sequence

import keras
import tensorflow as tf

from kerasrl.data.specs import BehaviorSpec, SensorSpec
from kerasrl.networks import layers
from kerasrl.networks.body import Body, Memory
from kerasrl.networks.distributions import flat_size
from kerasrl.networks.encoders import ObservationEncoder, SetAttention
from kerasrl.networks.layers import Seeds
from kerasrl.settings import NetworkSettings


class ValueHeads(keras.layers.Layer):
    """A linear layer per stream, named after it, so that adding a stream disturbs no other."""

    def __init__(
        self,
        inputs: int,
        streams: Sequence[str],
        *,
        seed: int,
        units: int = 1,
        orthogonal: bool = False,
        name: str = "heads",
    ) -> None:
        super().__init__(name=name)
        self.units = units
        self.heads = [
            layers.Dense(
                inputs,
                units,
                initializer=layers.orthogonal(1.0, draw) if orthogonal else layers.glorot(draw),
                name=_layer_name(stream),
            )
            for stream, draw in zip(streams, layers.Seeds(seed), strict=False)
        ]
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        """[N, streams], or [N, streams, units] if there are several units."""
        values = [head(features) for head in self.heads]
        return layers.concatenate(values) if self.units == 1 else tf.stack(values, axis=1)


class Critic(keras.Model):
    """Value heads on a body of their own."""

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        settings: NetworkSettings,
        streams: Sequence[str],
        *,
        seed: int,
    ) -> None:
        super().__init__(name="critic")
        seeds = layers.Seeds(seed)
        self.body = Body(sensors, settings, seed=next(seeds))
        self.heads = ValueHeads(
            self.body.width,
            streams,
            seed=next(seeds),
            orthogonal=settings.initialization == "orthogonal",
        )
        self.built = True

    def call(
        self, prepared: Sequence[tf.Tensor], memory: tf.Tensor | None = None, *, length: int = 1
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns values [N, streams] and memories. The arguments are those of a Body."""
        features, memories = self.body(prepared, memory=memory, length=length)
        return self.heads(features), memories


def _layer_name(stream: str) -> str:
    """Returns a user's name for a stream in the few characters that TensorFlow allows."""
    return re.sub(r"^[_-]|[^A-Za-z0-9_-]", ".", stream)


class QNetwork(keras.Model):
    """SAC's critic. Continuous actions are an input, and each discrete choice has an output."""

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, streams: Sequence[str], *, seed: int
    ) -> None:
        super().__init__(name="q_network")
        seeds, actions = Seeds(seed), spec.actions
        self.body = Body(
            spec.sensors, settings, seed=next(seeds), extra_size=actions.continuous_size
        )
        self.heads = ValueHeads(
            self.body.width,
            streams,
            seed=next(seeds),
            units=max(1, actions.num_choices),
            orthogonal=settings.initialization == "orthogonal",
        )
        self.built = True

    def call(
        self,
        prepared: Sequence[tf.Tensor],
        continuous_actions: tf.Tensor,
        memory: tf.Tensor,
        *,
        length: int = 1,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Values [N, streams, max(1, choices)], and the memory after each row."""
        features, memories = self.body(prepared, continuous_actions, memory, length=length)
        values = self.heads(features)
        return values if values.shape.rank == 3 else values[:, :, tf.newaxis], memories


class TeamCritic(keras.Model):
    """Rates a set of agents of any size, through attention: Cohen et al. 2022, arXiv:2111.05992.

    The value V sees every member's observation. The baseline Q also sees the teammates' actions,
    but not the agent's own, so the return less Q is what the agent itself contributed.

    Attributes:
        memory_size: Of V's memory and Q's together.
        largest_group: The most members seen so far, against which a group's size is measured.
    """

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, streams: Sequence[str], *, seed: int
    ) -> None:
        super().__init__(name="team_critic")
        seeds, width = layers.Seeds(seed), settings.hidden_units

        def hidden(inputs: int, initializer: layers.Initializer, name: str) -> layers.Dense:
            return layers.Dense(
                inputs, width, initializer=initializer, activation=settings.activation, name=name
            )

        self.encoder = ObservationEncoder(spec.sensors, settings, seed=next(seeds))
        observed, acted = self.encoder.width, self.encoder.width + flat_size(spec.actions)
        self.embed_observation = hidden(observed, layers.small(width, next(seeds)), "observation")
        self.embed_action = hidden(acted, layers.small(width, next(seeds)), "observation_action")
        self.attention = SetAttention(width, seed=next(seeds))
        self.hidden = [
            hidden(width, layers.he((0.125 / width) ** 0.5, next(seeds)), f"dense_{index}")
            for index in range(max(1, settings.num_layers))
        ]
        size = settings.memory.memory_size if settings.memory else 0
        self.memory_size = 2 * size
        self.memory = Memory(width, size, seed=next(seeds)) if size else None
        self.heads = ValueHeads((size // 2 or width) + 1, streams, seed=next(seeds))
        self.largest_group = self.add_weight(
            (), layers.constant(1), trainable=False, name="largest_group"
        )
        self.built = True

    def call(
        self,
        own: Sequence[tf.Tensor],
        teammates: Sequence[tf.Tensor],
        teammate_actions: tf.Tensor,
        present: tf.Tensor,
        memory: tf.Tensor,
        *,
        length: int = 1,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Values [N, S], baselines [N, S], and the memory after each row.

        Args:
            own: Per sensor [N, *shape], prepared.
            teammates: Per sensor [N · T, *shape], prepared. T may be 0.
            teammate_actions: [N, T, flat action].
            present: [N, T] 1 for a teammate, 0 for padding.
            memory: [N / length, memory_size].
        """
        count, slots = tf.shape(present)[0], tf.shape(present)[1]
        # One pass over all members, as some encoders cannot take an empty batch.
        everyone = [tf.concat(pair, axis=0) for pair in zip(own, teammates, strict=True)]
        encoded = self.encoder(everyone)
        observed = self.embed_observation(encoded)
        actions = tf.reshape(teammate_actions, [count * slots, teammate_actions.shape[2]])
        acted = self.embed_action(tf.concat([encoded[count:], actions], axis=1))

        # V and Q are one network, so they run as the two halves of one batch.
        present = tf.tile(tf.pad(present, [[0, 0], [1, 0]], constant_values=1.0), [2, 1])
        x = self.attention.sharing_first(observed[:count], [observed[count:], acted], present)
        for layer in self.hidden:
            x = layer(x)
        memories = tf.zeros([count, 0])
        if self.memory is not None:
            x, stacked = self.memory(
                x, tf.concat(tf.split(memory, 2, axis=1), axis=0), length=length
            )
            memories = tf.concat(tf.split(stacked, 2, axis=0), axis=1)
        size = 2 * tf.reduce_sum(present, axis=1, keepdims=True) / self.largest_group - 1
        values, baselines = tf.split(self.heads(tf.concat([x, size], axis=1)), 2, axis=0)
        return values, baselines, memories
