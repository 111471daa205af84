"""Turns agents' records into arrays: one for each sensor, and one of action masks."""

from collections.abc import Sequence

import attrs
import numpy as np

from kerasrl.spaces.specs import ActionSpec, SensorKind, SensorSpec
from kerasrl.unity.wire.errors import WireError
from kerasrl.unity.wire.layouts import read_layout
from kerasrl.unity.wire.messages import AgentInfoProto, ObservationTypeProto
from kerasrl.unity.wire.sensors import FloatDecoder, PngDecoder, SensorDecoder


class ObservationDecoder:
    """Decodes the observations of one behavior. Unity declares them only in its records.

    Args:
        first: Any record of the behavior. All others must have the same sensors.
        package_version: That of the Unity package, which decides how images are laid out.
        image_order: "channels_first" or "channels_last" overrules the package.

    Attributes:
        sensors: In Unity's order, empty vectors included. Images have their channels last.
    """

    def __init__(
        self, first: AgentInfoProto, *, package_version: str | None, image_order: str = "auto"
    ) -> None:
        self._decoders: list[SensorDecoder] = []
        sensors = []
        for index, observation in enumerate(first.observations):
            is_png = observation.HasField("compressed_data")
            try:
                layout = read_layout(observation, package_version, image_order)
                if is_png and len(layout.shape) != 3:
                    raise WireError("it is compressed, which only an image can be")
                decoder = (PngDecoder if is_png else FloatDecoder)(observation, layout)
            except WireError as cause:
                raise _about_sensor(index, observation.name, cause) from None
            is_goal = observation.observation_type == ObservationTypeProto.GOAL_SIGNAL
            sensor = SensorSpec(observation.name, layout.shape, decoder.dtype, is_goal)
            if package_version and sensor.kind is SensorKind.IMAGE:
                sensor = attrs.evolve(sensor, floats_channels_first=layout.floats_channels_first)
            sensors.append(sensor)
            self._decoders.append(decoder)
        self.sensors = tuple(sensors)

    def decode(self, infos: Sequence[AgentInfoProto]) -> tuple[np.ndarray, ...]:
        """Per sensor [N, *shape] in its dtype. No array shares memory with the messages."""
        per_agent = [info.observations for info in infos]
        for observations in per_agent:
            if len(observations) != len(self.sensors):
                raise WireError(
                    f"An agent sent {len(observations)} observations where the first of its "
                    f"behavior sent {len(self.sensors)}. Give all its agents the same sensors."
                )
        arrays = []
        for index, decoder in enumerate(self._decoders):
            try:
                arrays.append(decoder.decode([observations[index] for observations in per_agent]))
            except WireError as cause:
                raise _about_sensor(index, self.sensors[index].name, cause) from None
        return tuple(arrays)


def decode_action_masks(infos: Sequence[AgentInfoProto], actions: ActionSpec) -> np.ndarray | None:
    """[N, choices], True where allowed; None if no record has a mask of the right length.

    A branch with nothing allowed has everything allowed, since some choice has to be made.
    """
    width = actions.num_choices
    if not width:
        return None
    masks = [info.action_mask[:] for info in infos]
    if all(len(mask) != width for mask in masks):
        return None
    joined = b"".join([bytes(mask) if len(mask) == width else bytes(width) for mask in masks])
    allowed = ~np.ndarray((len(masks), width), bool, joined)
    sizes = np.array(actions.branches)
    has_choice = np.logical_or.reduceat(allowed, sizes.cumsum() - sizes, axis=1)
    return allowed | ~has_choice.repeat(sizes, axis=1)


def _about_sensor(index: int, name: str, cause: WireError) -> WireError:
    label = f"Observation {index} ({name!r})" if name else f"Observation {index}"
    remedy = cause.remedy or (
        "Check that the sensor writes what its ObservationSpec declares, alike in every agent of "
        "the behavior."
    )
    return WireError(f"{label} cannot be decoded: {cause}. {remedy}")
