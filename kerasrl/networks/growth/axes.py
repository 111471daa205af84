"""Labels the axes of variables with the readings, actions and choices that they stand for.

Variables are known by their names, so this serves for any network that is made of our parts, and
for one that is only a checkpoint. Both scenes are labelled in the terms of the old one.
"""

import itertools
import re
from collections.abc import Hashable

from kerasrl.networks.encoders import ENTITY_WIDTH, ObservationEncoder
from kerasrl.networks.growth.labels import (
    Axis,
    ChoiceLabel,
    Fill,
    Growth,
    Labels,
    SceneMatch,
    Shapes,
)
from kerasrl.settings import BehaviorSettings, NetworkSettings
from kerasrl.settings.behaviors import Origins

BODY = r".*/(?:body|features|predictor|target)"
_NUMBERED = re.compile(r"(/(?:encoder|entities)/sensor_|/normalizer_)([0-9]+)(?=/)")
_NEW = "new"


class Scene:
    """The labels of `match.new`.

    Attributes:
        continuous, branches, choices: The labels of the actions.
        remembered: Those of what the policy's memory puts out.
    """

    def __init__(self, match: SceneMatch, settings: BehaviorSettings, growth: Growth) -> None:
        self.growth = growth
        memory = settings.network_settings.memory
        self.remembered = range(memory.memory_size // 2 if memory else 0)
        self._spec = match.new
        self._settings = settings
        self._encoders: dict[int, ObservationEncoder] = {}
        self._sensors, self.branches = _marked(match.sensors), _marked(match.branches)
        self._readings = [
            [("reading", sensor, reading) for reading in _marked(readings)]
            for sensor, readings in zip(self._sensors, match.readings, strict=True)
        ]
        self.continuous = [("action", action) for action in _marked(match.continuous)]
        self.choices = [
            ChoiceLabel(branch, number)
            for branch, choices in zip(self.branches, match.choices, strict=True)
            for number in _marked(choices)
        ]

    def old_name(self, name: str) -> str:
        """Gives a variable the number that its sensor had. A new one's is in no checkpoint."""

        def renumbered(found: re.Match[str]) -> str:
            numbers, index = self._sensors, int(found[2])
            return f"{found[1]}{numbers[index]}" if index < len(numbers) else found[0]

        return _NUMBERED.sub(renumbered, name, count=1)

    def has_goals(self, name: str) -> bool:
        return self._encoder(name).goal_width > 0

    def layouts(self, name: str, shapes: Shapes) -> list[Axis]:
        """Returns the axis of a variable that may depend on the scene, in each possible form.

        Args:
            shapes: Of all this scene's variables.
        """
        if own := self.growth.axes(name, self, shapes):
            return [own]
        return (
            self._of_sensor(name, shapes) or self._of_inputs(name, shapes) or self._of_outputs(name)
        )

    def _of_sensor(self, name: str, shapes: Shapes) -> list[Axis]:
        found = re.search(r"/(?:sensor|normalizer)_([0-9]+)/(.*)", name)
        if not found or int(found[1]) >= len(self._readings):
            return []
        readings = self._readings[int(found[1])]
        match found[2]:
            case "mean" | "variance" | "missed" | "largest":
                return [Axis(0, readings, Fill.FRESH)]
            case "own/kernel" | "conv_0/kernel":
                return [Axis(-2, readings)]
            case "dense/kernel" if name.replace("/dense/", "/conv_0/") not in shapes:
                pixels = range(shapes[name][0] // max(len(readings), 1))
                return [Axis(0, [*itertools.product(pixels, readings)])]
        return []

    def _of_inputs(self, name: str, shapes: Shapes) -> list[Axis]:
        actions = [*self.continuous, *self.choices]
        # After the observation, a Q-network reads actions, and GAIL also the end of an episode.
        extras: list[Labels] = [[], self.continuous, [*actions, "end"]]
        if re.fullmatch(BODY + "/dense_0/kernel", name):
            # What RND's target ignored would never be new to its predictor.
            fill = Fill.FRESH if re.match("rewards/.*/target/", name) else Fill.ZERO
            return [Axis(0, [*self.encoded(name), *extra], fill) for extra in extras]
        if found := re.fullmatch(f"({BODY})/hyper/generator/(?:kernel|bias)", name):
            if f"{found[1]}/dense_0/kernel" in shapes:
                return []
            units = range(self.network(name).hidden_units)
            inputs = [[*self.encoded(name), *extra] for extra in extras]
            return [Axis(-1, [*itertools.product(labels, units)]) for labels in inputs]
        if name.endswith("/hyper/dense_0/kernel"):
            return [Axis(0, self.goals(name))]
        if name.endswith("/encoder/entities/context/kernel"):
            return [Axis(0, self._joined(name))]
        if name.endswith("/forward_0/kernel"):
            return [Axis(0, [*range(self.network(name).hidden_units), *actions])]
        return []

    def _of_outputs(self, name: str) -> list[Axis]:
        if name.endswith(("/head/mean/kernel", "/head/mean/bias", "/head/log_std/kernel")):
            return [Axis(-1, self.continuous)]
        if name.endswith(("/head/log_std", "/head/log_std/bias")):
            return [Axis(-1, self.continuous, Fill.FRESH)]
        if "/head/choices/" in name:
            return [Axis(-1, self.choices, Fill.BRANCH_MEAN)]
        if "/heads/" in name:  # Of a Q-network, or of state values.
            only = [ChoiceLabel("state", 0)]
            return [Axis(-1, self.choices or only, Fill.VALUE), Axis(-1, only)]
        if "/inverse_1/" in name:
            return [Axis(-1, [*self.continuous, *self.choices])]
        return []

    def encoded(self, name: str) -> Labels:
        """Labels the outputs of the encoder in that variable's network."""
        summary = range(ENTITY_WIDTH if self._encoder(name).entities else 0)
        return [*self._joined(name), *(("entities", unit) for unit in summary)]

    def goals(self, name: str) -> Labels:
        """Labels those of the encoder's outputs that are goals."""
        return self._joined(name, only_goals=True)

    def _joined(self, name: str, *, only_goals: bool = False) -> Labels:
        encoder = self._encoder(name)
        labels: list[Hashable] = []
        for index, columns in encoder.columns.items():
            if only_goals and not self._spec.sensors[index].is_goal:
                continue
            if index in encoder.sensor_encoders:
                units = range(columns.stop - columns.start)
                labels += [("encoded", self._sensors[index], unit) for unit in units]
            else:
                labels += self._readings[index]
        return labels

    def network(self, name: str) -> NetworkSettings:
        """The settings of that variable's network."""
        for key, signal in self._settings.reward_signals.items():
            if name.startswith(f"rewards/{key}/"):
                return signal.network_settings
        return self._settings.network_settings

    def _encoder(self, name: str) -> ObservationEncoder:
        """Built only for its layout, since a user's encoder does not tell its width otherwise."""
        network, sensors = self.network(name), self._spec.sensors
        if id(network) not in self._encoders:
            self._encoders[id(network)] = ObservationEncoder(sensors, network, seed=0)
        return self._encoders[id(network)]


def is_of_new_part(old_name: str) -> bool:
    """Whether a name from `Scene.old_name` is that of a new sensor's own variable."""
    return bool(re.search(f"/(sensor|normalizer)_{_NEW}[0-9]+/", old_name))


def _marked(origins: Origins) -> list[int | str]:
    return [f"{_NEW}{place}" if x is None else x for place, x in enumerate(origins)]
