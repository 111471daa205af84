"""From all of an agent's sensors to one vector."""

import itertools
from collections.abc import Sequence

import keras
import tensorflow as tf

from kerasrl.errors import ConfigError
from kerasrl.networks.attention import EntityEncoder
from kerasrl.networks.custom import CustomEncoder
from kerasrl.networks.grids import GridEncoder, find_grid
from kerasrl.networks.images import SMALLEST_GRID_SIDE, image_encoder
from kerasrl.networks.layers import Seeds, concatenate
from kerasrl.settings import NetworkSettings, Plugin
from kerasrl.spaces.specs import SensorKind, SensorSpec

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
    """The user's encoder for this very sensor, or else for its kind."""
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
