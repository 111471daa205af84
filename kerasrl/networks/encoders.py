"""Encodes all of an agent's sensors into one vector, with our encoders or the user's."""

import itertools
import math
from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from kerasrl.data.specs import SensorKind, SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.networks.images import SMALLEST_GRID_SIDE, GridEncoder, find_grid, image_encoder
from kerasrl.networks.layers import Dense, Seeds, axis_size, concatenate, layer_norm, small, swish
from kerasrl.settings import NetworkSettings, Plugin
from kerasrl.system.internals import seeded_initializers
from kerasrl.system.plugins import load_object, user_code

HEADS = 4
ENTITY_WIDTH = 128

_SETTING = "network_settings.encoders"
_TRIAL_ROWS = 2

_KIND_KEYS = {SensorKind.VECTOR: "vector", SensorKind.IMAGE: "image"}


class ObservationEncoder(keras.layers.Layer):
    """Encodes each sensor, joins the results in order, and appends a summary of the entities.

    Attributes:
        width: Of the output.
        goal_width: Of the goal sensors' part of it.
    """

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        settings: NetworkSettings,
        *,
        seed: int,
        name: str = "encoder",
    ) -> None:
        super().__init__(name=name)
        _check_sensors(sensors, settings)
        seeds = Seeds(seed)
        encoders: dict[int, keras.layers.Layer] = {}
        widths: dict[int, int] = {}
        entity_sizes: dict[int, int] = {}
        for index, sensor in enumerate(sensors):
            label = f"sensor_{index}"
            if 0 in sensor.shape:
                continue
            if plugin := custom_encoder_for(sensor, settings):
                encoders[index] = CustomEncoder(plugin, sensor, seed=next(seeds), name=label)
            elif grid := find_grid(sensor, settings):
                encoders[index] = GridEncoder(grid, settings, seed=next(seeds), name=label)
            elif sensor.kind is SensorKind.IMAGE:
                encoders[index] = image_encoder(sensor, settings, seed=next(seeds), name=label)
            elif sensor.kind is SensorKind.ENTITIES:
                entity_sizes[index] = sensor.shape[1]
                continue
            widths[index] = encoders[index].width if index in encoders else sensor.shape[0]

        self._encoded = tuple(encoders)
        self._encoders = list(encoders.values())
        self._joined = tuple(widths)
        self._goals = tuple(index for index in widths if sensors[index].is_goal)
        self._attended = tuple(entity_sizes)
        self.goal_width = sum(widths[index] for index in self._goals)
        self.width = sum(widths.values())
        self._widths = tuple(widths.values())
        self.entities = None
        if entity_sizes:
            self.entities = EntityEncoder(
                entity_sizes, self.width, seed=next(seeds), name="entities"
            )
            self.width += self.entities.width
        self.built = True

    @property
    def sensor_encoders(self) -> dict[int, keras.layers.Layer]:
        """The image encoders and the user's, by the index of their sensor."""
        return dict(zip(self._encoded, self._encoders, strict=True))

    @property
    def columns(self) -> dict[int, slice]:
        """Where each sensor but those of entities lies in the output."""
        edges = itertools.pairwise(itertools.accumulate(self._widths, initial=0))
        return {index: slice(*pair) for index, pair in zip(self._joined, edges, strict=True)}

    def call(self, prepared: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.encode_with_goals(prepared)[0]

    def encode_with_goals(
        self, prepared: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """[N, width], and [N, goal_width] if there are goals."""
        encoded = list(prepared)
        for index, encoder in self.sensor_encoders.items():
            encoded[index] = encoder(prepared[index])
        goals = concatenate([encoded[index] for index in self._goals]) if self._goals else None
        parts = [concatenate([encoded[index] for index in self._joined])] if self._joined else []
        if self.entities is not None:
            others = parts[0] if parts else None
            parts.append(self.entities([prepared[index] for index in self._attended], others))
        return concatenate(parts) if parts else tf.zeros([tf.shape(prepared[0])[0], 0]), goals


def custom_encoder_for(sensor: SensorSpec, settings: NetworkSettings) -> Plugin | None:
    """Returns the user's encoder for this sensor, or else for its kind."""
    keys = [sensor.name, *([_KIND_KEYS[sensor.kind]] if sensor.kind in _KIND_KEYS else [])]
    return next((settings.encoders[key] for key in keys if key in settings.encoders), None)


def _check_sensors(sensors: Sequence[SensorSpec], settings: NetworkSettings) -> None:
    if not sensors:
        raise ConfigError("The agent observes nothing. Give it at least one sensor.")
    if settings.vis_encode_type == "grid" and not any(find_grid(x, settings) for x in sensors):
        shapes = [list(x.native.shape if x.native else x.shape) for x in sensors]
        raise ConfigError(
            f"network_settings.vis_encode_type is grid, but none of the observations {shapes} has "
            f"two sides of {SMALLEST_GRID_SIDE} or more. Remove the setting, or any wrapper that "
            "flattens the grid."
        )
    known = [*(sensor.name for sensor in sensors), *_KIND_KEYS.values()]
    for key in settings.encoders:
        if key not in known:
            raise ConfigError(
                f"network_settings.encoders: the agent has no sensor {key!r}. Use one of {known}."
            )


class SetAttention(keras.layers.Layer):
    """Residual self-attention, then the mean over the members that are present.

    Baker et al. 2019, arXiv:1909.07528, appendix B.
    """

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
        """Computes `call` for V batches of sets with the same first members, in fewer products.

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
        """Attends and averages. The first four have a row for each member of each set."""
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
                context_size, width, initializer=initializer, activation="swish", name="context"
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


class CustomEncoder(keras.layers.Layer):
    """Holds the layer that `Name(shape, **options)` returns, built and checked by one call."""

    def __init__(self, plugin: Plugin, sensor: SensorSpec, *, seed: int, name: str) -> None:
        super().__init__(name=name)
        self._description = f"The encoder {plugin.import_path} of sensor {sensor.name!r}"
        create = load_object(plugin.import_path, setting=_SETTING)
        with user_code(self._description), seeded_initializers(seed):
            layer = create(sensor.shape, **plugin.options)
            if not isinstance(layer, keras.layers.Layer):
                raise ConfigError(
                    f"{_SETTING}: {plugin.import_path} gave a {type(layer).__name__}. "
                    "Make it a Keras layer, or a function that returns one."
                )
            encoded = layer(tf.zeros([_TRIAL_ROWS, *sensor.shape]))
        shape = list(encoded.shape) if tf.is_tensor(encoded) else None
        if shape is None or len(shape) != 2 or shape[0] != _TRIAL_ROWS:
            raise ConfigError(
                f"{_SETTING}: for an input of shape {[_TRIAL_ROWS, *sensor.shape]}, "
                f"{plugin.import_path} gave {type(encoded).__name__ if shape is None else shape}. "
                f"It must give one tensor of shape [{_TRIAL_ROWS}, width]: end it with Flatten."
            )
        self.layer = layer
        self.width: int = shape[1]
        self.built = True

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        with user_code(self._description):
            encoded = self.layer(observation)
        return tf.reshape(tf.cast(encoded, tf.float32), [-1, self.width])
