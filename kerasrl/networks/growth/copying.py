"""Gives a changed scene's variables the values under which the agent plays as it did."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping

import numpy as np
import tensorflow as tf

from kerasrl.data.specs import BehaviorSpec
from kerasrl.networks.growth.axes import BODY, Scene, is_of_new_part
from kerasrl.networks.growth.labels import Axis, ChoiceLabel, Fill, Growth, SceneMatch, by_label
from kerasrl.networks.layers import ACTIVATIONS, layer_norm
from kerasrl.networks.policy import NEUTRAL_AT_FIRST
from kerasrl.settings import BehaviorSettings
from kerasrl.settings.behaviors import Origins

NEW_CHOICE_SHARE = 0.05
"""A branch's new choices are together at most this probable: seldom taken, but often enough."""

_LEAST_MARGIN = 0.1  # So that a new choice is never the likeliest.

Arrays = dict[str, np.ndarray]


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

    Their weights have learned nothing, but for acting as a bias.

    Args:
        constants: The value of each, by the numbers of its sensor and its place.
    """
    result = dict(values)
    if not constants:
        return result
    scene = Scene(SceneMatch.unchanged(spec), settings, growth)
    shapes = {name: value.shape for name, value in values.items()}
    labelled: dict[Hashable, tuple[int, float]] = {
        ("reading", sensor, place): (sensor, value) for (sensor, place), value in constants.items()
    }
    for name, value in values.items():
        forms = (x for x in scene.layouts(name, shapes) if -value.ndim <= x.number < value.ndim)
        axis = next((x for x in forms if len(x.labels) == value.shape[x.number]), None)
        if axis is None or not (places := [i for i, x in enumerate(axis.labels) if x in labelled]):
            continue
        changed, bias = value.copy(), name.removesuffix("kernel") + "bias"
        rows = np.moveaxis(changed, axis.number, 0)
        owner = "/".join(name.split("/")[:2]) + "/" if name.startswith("rewards/") else "policy/"
        for place in places:
            sensor, constant = labelled[axis.labels[place]]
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
    """None if the two are not of this form."""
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
    """For a variable that the old scene had no need of. None for any other.

    Only the last weights on the way from something new are zero, or none would get a gradient.
    """
    network, _, part = name.partition("/head/")
    if part:
        if not part.startswith("choices/") and match.old.actions.continuous_size:
            return None
        return initial if part in ("log_std", "log_std/bias") else np.zeros_like(initial)
    if is_of_new_part(source):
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
    """Turns it back, into the dense layer that it generated for a goal of zeros."""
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
    """Whether an old variable may have served only what was removed."""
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
    """A body's last layer is of another kind with a goal than without."""
    for body in {found[1] for name in old if (found := re.match(f"({BODY})/", name))}:
        had, has = (f"{body}/hyper/bias" in values for values in (old, fresh))
        if has and not had and not then.has_goals(body):
            old = _with_hypernetwork(old, body, fresh)
        elif had and not has and not now.has_goals(body):
            old = _without_hypernetwork(old, body, then.network(body).activation)
    return old


def _count_new_readings_afresh(grown: Arrays, fresh: Arrays, match: SceneMatch) -> None:
    """Their statistics are the fresh normalizer's, which may have seen demonstrations."""
    for name in grown.keys() & fresh.keys():
        if found := re.fullmatch(r"(.*/normalizer_([0-9]+))/missed", name):
            is_new = [origin is None for origin in match.readings[int(found[2])]]
            missed = grown[f"{found[1]}/count"] - fresh[f"{found[1]}/count"]
            if len(is_new) == len(grown[name]):
                grown[name] = np.where(is_new, missed, grown[name])


def _make_new_choices_improbable(grown: Arrays, fresh: Arrays, match: SceneMatch) -> None:
    """Their logit is the old ones' mean, less a margin. A new branch takes its first choice.

    By Jensen's inequality, n old choices together weigh at least n · exp(their mean logit).
    """
    margins = np.array([margin for choices in match.choices for margin in _margins(choices)])
    for name in grown.keys() & fresh.keys():
        if name.endswith("/head/choices/bias") and grown[name].shape == margins.shape:
            grown[name] = grown[name] - margins


def _margins(choices: Origins) -> np.ndarray:
    """For each choice of one branch. An old choice has none."""
    is_new = np.array([origin is None for origin in choices])
    is_new[0] &= not is_new.all()
    if not is_new.any():
        return np.zeros(len(choices))
    odds = NEW_CHOICE_SHARE / (1 - NEW_CHOICE_SHARE)
    return is_new * max(math.log(is_new.sum() / (~is_new).sum() / odds), _LEAST_MARGIN)


def _with_fresh_optimizers(grown: Arrays, fresh: Arrays) -> Arrays:
    """Under Adam's old count, new weights' first steps would be several times too large."""
    counted = (name for name in [*grown, *fresh] if name.endswith("/skips"))
    prefixes = tuple(name.removesuffix("skips") for name in counted)
    kept = {name: value for name, value in grown.items() if not name.startswith(prefixes)}
    return kept | {name: value for name, value in fresh.items() if name.startswith(prefixes)}
