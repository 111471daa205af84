"""Gives a changed scene's variables the values under which the agent plays as it did.

Each axis of a variable is labeled with the readings, actions or choices that it stands for, in the
old scene's terms, and copied by label. Variables are known by name, so a checkpoint is enough.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping

import numpy as np
import tensorflow as tf

from kerasrl.data.specs import BehaviorSpec
from kerasrl.networks.encoders import ENTITY_WIDTH, ObservationEncoder
from kerasrl.networks.growth.labels import (
    Axis,
    ChoiceLabel,
    Fill,
    Growth,
    Labels,
    SceneMatch,
    Shapes,
    by_label,
)
from kerasrl.networks.layers import ACTIVATIONS, layer_norm
from kerasrl.networks.policy import NEUTRAL_AT_FIRST
from kerasrl.settings import BehaviorSettings, NetworkSettings
from kerasrl.settings.behaviors import Origins

NEW_CHOICE_SHARE = 0.05
"""A branch's new choices are together at most this probable: seldom taken, but often enough."""

_LEAST_MARGIN = 0.1  # So that a new choice is never the likeliest.
_BODY = r".*/(?:body|features|predictor|target)"
_NUMBERED = re.compile(r"(/(?:encoder|entities)/sensor_|/normalizer_)([0-9]+)(?=/)")
_NEW = "new"

Arrays = dict[str, np.ndarray]


class Scene:
    """Labels the axes of variables that were made for `match.new`.

    Attributes:
        continuous, branches, choices: The labels of the actions.
        remembered: The labels of the outputs of the policy's memory.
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
        """Returns a variable's name in the old scene. No checkpoint has that of a new sensor."""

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
        if re.fullmatch(_BODY + "/dense_0/kernel", name):
            # What RND's target ignored would never be new to its predictor.
            fill = Fill.FRESH if re.match("rewards/.*/target/", name) else Fill.ZERO
            return [Axis(0, [*self.encoded(name), *extra], fill) for extra in extras]
        if found := re.fullmatch(f"({_BODY})/hyper/generator/(?:kernel|bias)", name):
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
        """Returns the settings of that variable's network."""
        for key, signal in self._settings.reward_signals.items():
            if name.startswith(f"rewards/{key}/"):
                return signal.network_settings
        return self._settings.network_settings

    def _encoder(self, name: str) -> ObservationEncoder:
        """Builds the encoder of that variable's network, the only way to learn its layout."""
        network, sensors = self.network(name), self._spec.sensors
        if id(network) not in self._encoders:
            self._encoders[id(network)] = ObservationEncoder(sensors, network, seed=0)
        return self._encoders[id(network)]


def grow(
    values: Mapping[str, np.ndarray],
    variables: Mapping[str, tf.Variable],
    match: SceneMatch,
    *,
    trained: BehaviorSettings,
    settings: BehaviorSettings,
    growth: Growth,
) -> Arrays:
    """Returns `values`, trained in `match.old`, under the names and shapes of `variables`.

    What differs for another reason than the scene is passed on as it is, for the caller to report.
    """
    if not match.has_changed:
        return dict(values)
    then = Scene(SceneMatch.unchanged(match.old), trained, growth)
    now = Scene(match, settings, growth)
    fresh = {name: variable.numpy() for name, variable in variables.items()}
    old = _with_todays_hypernetworks(dict(values), fresh, then, now)
    old_shapes = {name: value.shape for name, value in old.items()}
    shapes = {name: np.shape(value) for name, value in fresh.items()}

    grown = {name: x for name, x in old.items() if not _has_gone(name, match, fresh, growth)}
    for name in fresh:  # Numbers may have shifted, so all leave before any arrives.
        grown.pop(now.old_name(name), None)
    for name, initial in fresh.items():
        source = now.old_name(name)
        if source in old:
            forms = zip(now.layouts(name, shapes), then.layouts(source, old_shapes), strict=False)
            copies = (_copied(old[source], was, initial, axis) for axis, was in forms)
            grown[name] = next((copy for copy in copies if copy is not None), old[source])
        elif name.endswith(NEUTRAL_AT_FIRST):
            grown[name] = initial
        elif fill := _optional_fill(name, growth):
            grown[name] = initial if fill is Fill.FRESH else np.zeros_like(initial)
        elif (start := _start_of_new_layer(name, source, initial, match, old)) is not None:
            grown[name] = start
    _count_new_readings_afresh(grown, fresh, match)
    _make_new_choices_improbable(grown, fresh, match)
    return _with_fresh_optimizers(grown, fresh)


def forget_readings(
    values: Mapping[str, np.ndarray],
    constants: Mapping[tuple[int, int], float],
    spec: BehaviorSpec,
    settings: BehaviorSettings,
    growth: Growth,
) -> Arrays:
    """Makes readings that never varied count as new, and changes no output while they stay so.

    Their weights have only learned to act as a bias.

    Args:
        constants: The value of each, by the numbers of its sensor and its place.
    """
    result = dict(values)
    if not constants:
        return result
    scene = Scene(SceneMatch.unchanged(spec), settings, growth)
    shapes = {name: value.shape for name, value in values.items()}
    labeled: dict[Hashable, tuple[int, float]] = {
        ("reading", sensor, place): (sensor, value) for (sensor, place), value in constants.items()
    }
    for name, value in values.items():
        forms = (x for x in scene.layouts(name, shapes) if -value.ndim <= x.number < value.ndim)
        axis = next((x for x in forms if len(x.labels) == value.shape[x.number]), None)
        if axis is None or not (places := [i for i, x in enumerate(axis.labels) if x in labeled]):
            continue
        changed, bias = value.copy(), name.removesuffix("kernel") + "bias"
        rows = np.moveaxis(changed, axis.number, 0)
        owner = "/".join(name.split("/")[:2]) + "/" if name.startswith("rewards/") else "policy/"
        for place in places:
            sensor, constant = labeled[axis.labels[place]]
            if name.endswith("/missed"):
                rows[place] = values[name.removesuffix("missed") + "count"]
            elif axis.fill is Fill.FRESH:
                continue
            elif not constant or f"{owner}preprocessor/normalizer_{sensor}/count" in values:
                rows[place] = 0
            elif value.ndim == 2 and bias in values:
                result[bias] = result[bias] + constant * rows[place]
                rows[place] = 0
        result[name] = changed
    return result


def _copied(old: np.ndarray, was: Axis, initial: np.ndarray, axis: Axis) -> np.ndarray | None:
    """Returns `initial` with `old` copied in by label, or None if the axes do not fit them."""
    if old.ndim != initial.ndim or not -old.ndim <= axis.number < old.ndim:
        return None
    source, result = np.moveaxis(old, was.number, 0), np.moveaxis(initial.copy(), axis.number, 0)
    lengths = (len(was.labels), len(axis.labels))
    if lengths != (len(source), len(result)) or source.shape[1:] != result.shape[1:]:
        return None
    branches: defaultdict[Hashable, list[int]] = defaultdict(list)
    for place, label in enumerate(was.labels):
        if isinstance(label, ChoiceLabel):
            branches[label.branch, label.part].append(place)

    for place, origin in enumerate(by_label(axis.labels, was.labels)):
        label = axis.labels[place]
        if origin is not None:
            result[place] = source[origin]
        elif isinstance(label, ChoiceLabel) and axis.fill in (Fill.BRANCH_MEAN, Fill.VALUE):
            others = source[branches[label.branch, label.part]]
            others = source if axis.fill is Fill.VALUE and not len(others) else others
            result[place] = others.mean(axis=0) if len(others) else 0
        elif axis.fill is not Fill.FRESH:
            result[place] = 0
    return np.moveaxis(result, 0, axis.number)


def _start_of_new_layer(
    name: str, source: str, initial: np.ndarray, match: SceneMatch, old: Arrays
) -> np.ndarray | None:
    """Returns the first value of a variable that only the new scene needs, or else None.

    Only the last weights on the way from something new are zero, or none would get a gradient.
    """
    network, _, part = name.partition("/head/")
    if part:
        if not part.startswith("choices/") and match.old.actions.continuous_size:
            return None
        return initial if part in ("log_std", "log_std/bias") else np.zeros_like(initial)
    if re.search(f"/(sensor|normalizer)_{_NEW}[0-9]+/", source):  # A new sensor's own.
        return initial
    network, _, part = source.partition("/entities/")
    if not part:
        return None
    has_attention = f"{network}/entities/attention/mix/kernel" in old
    return np.zeros_like(initial) if has_attention and "/context/" in part else initial


def _with_hypernetwork(values: Arrays, body: str, fresh: Arrays) -> Arrays:
    """Turns a body's last layer into one that generates the same matrix, whatever the goal."""
    values, last = dict(values), f"{body}/dense_{_count_layers(values, body) - 1}"
    if f"{last}/kernel" not in values:
        return values
    kernel, hyper = values.pop(f"{last}/kernel"), f"{body}/hyper"
    values[f"{hyper}/bias"] = values.pop(f"{last}/bias")
    values[f"{hyper}/generator/bias"] = kernel.ravel()
    values[f"{hyper}/generator/kernel"] = np.zeros((kernel.shape[1], kernel.size), kernel.dtype)
    return values | {name: x for name, x in fresh.items() if name.startswith(f"{hyper}/dense_")}


def _without_hypernetwork(values: Arrays, body: str, activation: str) -> Arrays:
    """Turns a hypernetwork into the dense layer that it generates for a goal of zeros."""
    hyper, last = f"{body}/hyper/", f"{body}/dense_{_count_layers(values, body)}"
    part = {name.removeprefix(hyper): x for name, x in values.items() if name.startswith(hyper)}
    x = ACTIVATIONS[activation](tf.constant(part["dense_0/bias"])).numpy()
    x = ACTIVATIONS[activation](tf.constant(x @ part["dense_1/kernel"] + part["dense_1/bias"]))
    kernel = layer_norm(x).numpy() @ part["generator/kernel"] + part["generator/bias"]
    return {name: x for name, x in values.items() if not name.startswith(hyper)} | {
        f"{last}/kernel": kernel.reshape(-1, len(part["bias"])),
        f"{last}/bias": part["bias"],
    }


def _count_layers(values: Arrays, body: str) -> int:
    return sum(bool(re.fullmatch(re.escape(body) + r"/dense_\d+/kernel", name)) for name in values)


def _optional_fill(name: str, growth: Growth) -> Fill | None:
    return next((x for end, x in growth.optional_layers.items() if name.endswith(end)), None)


def _has_gone(name: str, match: SceneMatch, fresh: Arrays, growth: Growth) -> bool:
    """Tells whether an old variable may have served only what was removed."""
    if found := re.search(r"/(?:sensor|normalizer)_([0-9]+)/", name):
        return int(found[1]) not in match.sensors
    if "/head/choices/" in name:
        return not match.new.actions.branches
    if "/head/" in name:
        return not match.new.actions.continuous_size
    return name not in fresh and (
        "/encoder/entities/" in name or bool(_optional_fill(name, growth))
    )


def _with_todays_hypernetworks(old: Arrays, fresh: Arrays, then: Scene, now: Scene) -> Arrays:
    """Converts the last layer of each body that has gained its first goal, or lost its last."""
    for body in {found[1] for name in old if (found := re.match(f"({_BODY})/", name))}:
        had, has = (f"{body}/hyper/bias" in values for values in (old, fresh))
        if has and not had and not then.has_goals(body):
            old = _with_hypernetwork(old, body, fresh)
        elif had and not has and not now.has_goals(body):
            old = _without_hypernetwork(old, body, then.network(body).activation)
    return old


def _count_new_readings_afresh(grown: Arrays, fresh: Arrays, match: SceneMatch) -> None:
    """Gives new readings the count of the fresh normalizer, which may have seen recordings."""
    for name in grown.keys() & fresh.keys():
        if found := re.fullmatch(r"(.*/normalizer_([0-9]+))/missed", name):
            is_new = [origin is None for origin in match.readings[int(found[2])]]
            missed = grown[f"{found[1]}/count"] - fresh[f"{found[1]}/count"]
            if len(is_new) == len(grown[name]):
                grown[name] = np.where(is_new, missed, grown[name])


def _make_new_choices_improbable(grown: Arrays, fresh: Arrays, match: SceneMatch) -> None:
    """Puts new choices' logits below the old ones' mean. A new branch takes its first choice.

    By Jensen's inequality, n old choices together weigh at least n · exp(their mean logit).
    """
    margins = np.array([margin for choices in match.choices for margin in _margins(choices)])
    for name in grown.keys() & fresh.keys():
        if name.endswith("/head/choices/bias") and grown[name].shape == margins.shape:
            grown[name] = grown[name] - margins


def _margins(choices: Origins) -> np.ndarray:
    """Returns how far to lower the logit of each of a branch's choices: 0 for an old one."""
    is_new = np.array([origin is None for origin in choices])
    is_new[0] &= not is_new.all()
    if not is_new.any():
        return np.zeros(len(choices))
    odds = NEW_CHOICE_SHARE / (1 - NEW_CHOICE_SHARE)
    return is_new * max(math.log(is_new.sum() / (~is_new).sum() / odds), _LEAST_MARGIN)


def _with_fresh_optimizers(grown: Arrays, fresh: Arrays) -> Arrays:
    """Resets the optimizers. Under Adam's old count, new weights' steps would be too large."""
    counted = (name for name in [*grown, *fresh] if name.endswith("/skips"))
    prefixes = tuple(name.removesuffix("skips") for name in counted)
    kept = {name: value for name, value in grown.items() if not name.startswith(prefixes)}
    return kept | {name: value for name, value in fresh.items() if name.startswith(prefixes)}


def _marked(origins: Origins) -> list[int | str]:
    return [f"{_NEW}{place}" if x is None else x for place, x in enumerate(origins)]
