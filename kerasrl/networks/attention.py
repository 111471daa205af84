"""Summaries of sets whose size varies: Baker et al. 2019, arXiv:1909.07528, appendix B."""

import math
from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from kerasrl.networks.layers import Dense, Seeds, axis_size, concatenate, layer_norm, small, swish

HEADS = 4
ENTITY_WIDTH = 128


class SetAttention(keras.layers.Layer):
    """Residual self-attention, then the mean over the members that are present."""

    def __init__(self, width: int, *, seed: int, name: str = "attention") -> None:
        super().__init__(name=name)
        seeds = Seeds(seed)
        self.width = width
        # Heads share the width equally, so they may have to leave a little of it unused.
        self.head_width = max(width // HEADS, 1)
        inner = HEADS * self.head_width
        self.query = Dense(width, inner, initializer=small(width, next(seeds)), name="query")
        self.key = Dense(width, inner, initializer=small(width, next(seeds)), name="key")
        self.value = Dense(width, inner, initializer=small(width, next(seeds)), name="value")
        self.mix = Dense(inner, width, initializer=small(width, next(seeds)), name="mix")
        self.built = True

    def call(self, entities: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        """[N, E, width] and [N, E] of ones and zeros give [N, width]: zeros for an empty set."""
        x = layer_norm(tf.reshape(entities, [-1, self.width]))
        count = axis_size(entities, 1)
        return self._summarize(x, self.query(x), self.key(x), self.value(x), present, count)

    def sharing_first(
        self, first: tf.Tensor, variants: Sequence[tf.Tensor], present: tf.Tensor
    ) -> tf.Tensor:
        """What `call` gives for V batches of sets with the same first members, in fewer products.

        Args:
            first: [N, width].
            variants: V times [N · T, width], the other members.
            present: [V · N, 1 + T].
        """
        sets, count = tf.shape(present)[0], tf.shape(present)[1]

        def joined(own: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
            width = own.shape[1]
            own = tf.tile(own[:, tf.newaxis], [len(variants), 1, 1])
            members = tf.concat([own, tf.reshape(others, [sets, count - 1, width])], axis=1)
            return tf.reshape(members, [-1, width])

        own, others = layer_norm(first), layer_norm(tf.concat(variants, axis=0))
        queries, values = (joined(layer(own), layer(others)) for layer in (self.query, self.value))
        # A softmax ignores what all keys share, so they are measured from the first member's.
        origins = tf.tile(own, [len(variants), count - 1])
        offsets = tf.matmul(others - tf.reshape(origins, [-1, self.width]), self.key.kernel)
        keys = joined(tf.zeros([tf.shape(own)[0], self.key.units]), offsets)
        return self._summarize(joined(own, others), queries, keys, values, present, count)

    def _summarize(
        self,
        x: tf.Tensor,
        queries: tf.Tensor,
        keys: tf.Tensor,
        values: tf.Tensor,
        present: tf.Tensor,
        count: int | tf.Tensor,
    ) -> tf.Tensor:
        """The first four have a row for each of the `count` members of each set."""
        inner = HEADS * self.head_width

        def by_head(rows: tf.Tensor) -> tf.Tensor:  # [N, heads, E, head width]
            return tf.transpose(tf.reshape(rows, [-1, count, HEADS, self.head_width]), [0, 2, 1, 3])

        keys = tf.transpose(tf.reshape(keys, [-1, count, inner]), [0, 2, 1])
        keys = tf.reshape(keys, [-1, HEADS, self.head_width, count])
        # ML-Agents divides by the root of the whole width, not of a head's.
        scores = tf.matmul(by_head(queries), keys) * (1 / math.sqrt(self.width))
        scores += tf.reshape((present - 1.0) * 1e6, [-1, 1, 1, count])
        attended = tf.matmul(tf.nn.softmax(scores), by_head(values))
        attended = tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, inner])
        y = tf.reshape(layer_norm(self.mix(attended) + x), [-1, count, self.width])
        shares = present / (tf.reduce_sum(present, axis=1, keepdims=True) + 1e-7)
        return tf.reduce_sum(y * tf.reshape(shares, [-1, count, 1]), axis=1)


class EntityEmbedding(keras.layers.Layer):
    """A dense layer over each entity's features with the agent's context in front of them.

    The context's share of the product is the same for all entities, so it is computed once.
    """

    def __init__(self, features: int, *, has_context: bool, seeds: Seeds, name: str) -> None:
        super().__init__(name=name)
        width = ENTITY_WIDTH
        self.own = Dense(features, width, initializer=small(width, next(seeds)), name="own")
        self.context = None
        if has_context:
            self.context = Dense(
                width, width, initializer=small(width, next(seeds)), use_bias=False, name="context"
            )
        self.built = True

    def call(self, entities: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        embedded = self.own(entities)
        if self.context is not None:
            embedded += tf.reshape(self.context(context), [-1, 1, ENTITY_WIDTH])
        return swish(embedded)


class EntityEncoder(keras.layers.Layer):
    """One summary of all variable-length sensors, seen in the context of the other sensors."""

    def __init__(
        self, features: Mapping[int, int], context_size: int, *, seed: int, name: str
    ) -> None:
        """`features` gives an entity's size, by the index of its sensor."""
        super().__init__(name=name)
        seeds = Seeds(seed)
        self.width = width = ENTITY_WIDTH
        self.context = None
        if context_size:
            initializer = small(width, next(seeds))
            self.context = Dense(
                context_size, width, initializer=initializer, activation=swish, name="context"
            )
        self.embeddings = [
            EntityEmbedding(size, has_context=context_size > 0, seeds=seeds, name=f"sensor_{index}")
            for index, size in features.items()
        ]
        self.attention = SetAttention(width, seed=next(seeds))
        self.built = True

    def call(self, sensors: Sequence[tf.Tensor], others: tf.Tensor | None) -> tf.Tensor:
        """Each sensor's [N, entities, features] and [N, context_size] give [N, width]."""
        context = None if self.context is None else self.context(others)
        embedded = [
            embed(entities, context)
            for embed, entities in zip(self.embeddings, sensors, strict=True)
        ]
        present = [_is_present(entities) for entities in sensors]
        return self.attention(concatenate(embedded), concatenate(present))


def _is_present(entities: tf.Tensor) -> tf.Tensor:
    is_padding = tf.reduce_sum(entities * entities, axis=2) < 0.01
    return tf.cast(is_padding, tf.float32) * -1.0 + 1.0
