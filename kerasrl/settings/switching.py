"""`--trainer`: edits a configuration's data for another learner than it was written for.

It sets the old hyperparameters aside, and lets the new learner put the intervals on its own time
scale. What a flag has set stays as it is, since that was meant for the new learner.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings.behaviors import (
    BUILT_IN_DEFAULT,
    BehaviorSettings,
    MemorySettings,
    algorithm_of,
    to_trainer_type,
)
from kerasrl.settings.edits import Edit, edited
from kerasrl.settings.fields import fields_by_key, inside
from kerasrl.settings.run import EvaluationSettings
from kerasrl.settings.values import (
    DEFAULTS,
    behavior_paths,
    guess_type,
    is_nothing,
    is_typed,
    only,
    opened,
    to_float,
    value_at,
)

logger = logging.getLogger(__name__)

_Path = tuple[str, ...]

_DEFAULT_MAX_STEPS = attrs.fields(BehaviorSettings).max_steps.metadata[BUILT_IN_DEFAULT]
_INTERVALS = (
    *("summary_freq", "checkpoint_interval", "keep_checkpoints"),
    *("self_play.save_steps", "self_play.team_change", "self_play.swap_steps"),
)


class Timing(NamedTuple):
    """The time scale of one behavior.

    Attributes:
        length: The steps that training is meant to take. Lessons by progress are shares of it.
        intervals: Those that the configuration has of `summary_freq`, `checkpoint_interval`,
            `keep_checkpoints`, `self_play.save_steps`, `self_play.team_change`,
            `self_play.swap_steps` and `evaluation.interval`.
    """

    length: int
    intervals: Mapping[str, int]


Pace = Callable[[Timing, int], Timing]
"""Maps the timing of a copied configuration, and this run's `max_steps`, to a learner's own."""


def switch_trainer(
    data: Mapping[str, Any], trainer: Edit, written: Mapping[str, Any], stored: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Returns `data` for the new learner, and says what has changed.

    Args:
        data: Edited, and with `default_settings` inherited.
        written: The same before any edit.
        stored: The settings of the run that is resumed, if one is.
    """
    if not behavior_paths(data):
        data = {**data, "default_settings": {}}
    switch = _Switch(data, trainer, written, stored)
    edits = [edit for path in behavior_paths(data) for edit in switch.edits(path)]
    switch.report()
    return edited(data, edits)


class _Switch:
    def __init__(
        self,
        data: Mapping[str, Any],
        trainer: Edit,
        written: Mapping[str, Any],
        stored: Mapping[str, Any],
    ) -> None:
        self._data, self._trainer, self._written, self._stored = data, trainer, written, stored
        try:
            self._name, self._new = to_trainer_type(trainer.value), algorithm_of(trainer.value)
        except ValueError as error:
            place = f"{trainer.place}: " if trainer.place else ""
            raise ConfigError(f"{place}trainer_type {error}") from None
        self._set_aside: list[str] = []
        self._stayed: list[str] = []
        self._rescaled: list[str] = []

    def edits(self, path: _Path) -> Iterator[Edit]:
        """Yields the changes to one behavior, and to the lessons that count its steps."""
        behavior = value_at(self._data, path)
        if not isinstance(behavior, Mapping):
            return
        with inside(*path, "trainer_type"):
            old_name = to_trainer_type(behavior.get("trainer_type", "ppo"))
            old = algorithm_of(old_name)
        if old_name == self._name:
            yield self._trainer._replace(path=(*path, "trainer_type"))
        # A frozen behavior's weights fit only its own kind of policy, and cloning has no reward.
        elif (is_frozen := _is_on(behavior.get("frozen"))) or old.is_offline:
            label = f"'{path[1]}'" if path[1:] else path[0]
            self._stayed.append(f"{label} stays {'frozen' if is_frozen else old_name}")
        else:
            yield self._trainer._replace(path=(*path, "trainer_type"))
            if old.settings is not self._new.settings:
                yield _untyped((*path, "hyperparameters"), self._hyperparameters(path, behavior))
            if self._new.pace:
                yield from self._at_own_pace(path, self._new.pace)

    def report(self) -> None:
        """Says in one line what is set aside, and in another what is rescaled."""
        notes = list(self._stayed)
        if keys := ", ".join(dict.fromkeys(self._set_aside)):
            notes.insert(0, f"these hyperparameters are set aside: {keys}")
        if notes:
            logger.warning("With the trainer %s, %s.", self._name, "; ".join(notes))
        if self._rescaled:
            logger.warning(
                "%s goes at its own pace: %s. To choose a value yourself, use --set.",
                self._name,
                "; ".join(dict.fromkeys(self._rescaled)),
            )

    def _hyperparameters(self, path: _Path, behavior: Mapping[str, Any]) -> dict[str, Any]:
        given = opened(behavior.get("hyperparameters"))
        given = given if isinstance(given, Mapping) else {}
        kept = only(given, [key for key in given if is_typed(behavior, ["hyperparameters", key])])
        self._set_aside += [
            key
            for key in given
            if key not in kept and self._as_written(path, "hyperparameters", key) is not None
        ]
        # A batch must hold a whole sequence.
        memory = value_at(behavior, ["network_settings", "memory"])
        batch_size = fields_by_key(self._new.settings).get("batch_size")
        if not is_nothing(memory) and batch_size and isinstance(batch_size.default, int):
            length = _number(value_at(memory, ["sequence_length"]))
            length = length or MemorySettings().sequence_length
            if length > batch_size.default and "batch_size" not in kept:
                kept["batch_size"] = length
        return kept

    def _at_own_pace(self, path: _Path, pace: Pace) -> Iterator[Edit]:
        max_steps = _number(value_at(self._data, (*path, "max_steps"))) or _DEFAULT_MAX_STEPS
        meant = _number(self._as_written(path, "max_steps")) or _DEFAULT_MAX_STEPS
        homes = {key: (*path, *key.split(".")) for key in _INTERVALS}
        found = {key: _number(value_at(self._data, home)) for key, home in homes.items()}
        if not is_nothing(self._data.get("evaluation")):
            homes["evaluation.interval"] = ("evaluation", "interval")
            interval = _number(value_at(self._data, homes["evaluation.interval"]))
            found["evaluation.interval"] = interval or EvaluationSettings().interval
        copied = {key: int(x) for key, x in found.items() if x is not None and x > 0}
        timing = pace(Timing(int(meant), copied), int(max_steps))

        for key, value in timing.intervals.items():
            if self._may_change(path, homes[key], copied[key], value):
                self._rescaled.append(f"{key} is {value:,}, not {copied[key]:,}")
                yield _untyped(homes[key], value)
        share = min(1.0, timing.length / max_steps)
        even = (*path, "even_checkpoints")
        if _is_on(value_at(self._data, even)) and self._may_change(path, even, 1, share):
            self._rescaled.append("even_checkpoints is off")
            yield _untyped(even, False)
        for label, home, threshold in self._lessons_by_progress(path):
            if self._may_change(path, home, threshold, threshold * share):
                then, now = threshold * max_steps, threshold * share * max_steps
                self._rescaled.append(f"{label} ends at step {now:,.0f}, not {then:,.0f}")
                yield _untyped(home, float(f"{threshold * share:.12g}"))

    def _may_change(self, behavior: _Path, home: _Path, old: float, new: float) -> bool:
        """Whether to rescale a value. One that was typed, or already trained with, stays."""
        is_same_learner = value_at(self._stored, (*behavior, "trainer_type")) == self._name
        is_kept = is_same_learner and _number(value_at(self._stored, home)) == old
        return new != old and not is_kept and not is_typed(self._data, home)

    def _lessons_by_progress(self, path: _Path) -> Iterator[tuple[str, _Path, float]]:
        """Yields the name, the threshold's path and its value, for each that measures `path`."""
        parameters = self._data.get("environment_parameters")
        paths = behavior_paths(self._data)
        for name in map(str, parameters) if isinstance(parameters, Mapping) else ():
            start = ("environment_parameters", name, "curriculum")
            lessons = value_at(self._data, start)
            for index, lesson in enumerate(
                lessons[:-1] if isinstance(lessons, list | tuple) else ()
            ):
                criteria = value_at(lesson, ["completion_criteria"])
                own = ("behaviors", str(value_at(criteria, ["behavior"])))
                measured = own if own in paths else paths[0]
                threshold = _number(value_at(criteria, ["threshold"])) or 0
                is_by_progress = str(value_at(criteria, ["measure"])).lower() == "progress"
                if is_by_progress and measured == path and 0 < threshold <= 1:
                    home = (*start, str(index), "completion_criteria", "threshold")
                    yield f"lesson '{value_at(lesson, ['name'])}' of {name}", home, threshold

    def _as_written(self, behavior: _Path, *keys: str) -> Any:
        own = value_at(self._written, (*behavior, *keys))
        return value_at(self._written, (*DEFAULTS, *keys)) if own is None else own


def _untyped(path: _Path, value: Any) -> Edit:
    return Edit(path, value, is_typed=False)


def _is_on(value: Any) -> bool:
    return _number(value) == 1


def _number(value: Any) -> float | None:
    """Reads a number or a switch. A wrong value is left for the structuring to refuse."""
    if isinstance(switch := guess_type(str(value)), bool):
        return float(switch)
    with contextlib.suppress(ValueError):
        return to_float(value)
    return None
