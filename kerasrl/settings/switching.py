"""`--trainer`: trains a configuration's behaviors with another algorithm than it names."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.conversion import fields_by_key
from kerasrl.settings.run import RunSettings
from kerasrl.settings.sections import merge, only, without
from kerasrl.settings.structuring import Structurer
from kerasrl.settings.trainer_types import algorithm_of, to_trainer_type
from kerasrl.settings.validation import KeyPath, inside

logger = logging.getLogger(__name__)


def switch_trainer(run: RunSettings, trainer_type: Any, written: Mapping[str, Any]) -> RunSettings:
    """Keeps all but the hyperparameters, and says in one line what is set aside.

    Args:
        written: The data that `run` was read from.
    """
    with inside("default_settings", "trainer_type"):
        name, algorithm = to_trainer_type(trainer_type), algorithm_of(trainer_type)
    if not run.default_settings and not run.behaviors:
        plain = BehaviorSettings()
        with inside("default_settings"):
            return attrs.evolve(run, default_settings=_switched(plain, name))

    switched, set_aside, notes = {}, [], []
    for path, old in run.each_behavior():
        if old.trainer_type == name:
            continue
        # A frozen behavior's weights fit only its own kind of policy, and cloning has no reward.
        if old.frozen or old.algorithm.is_offline:
            label = f"'{path[1]}'" if path[1:] else path[0]
            notes.append(f"{label} stays {'frozen' if old.frozen else old.trainer_type}")
            continue
        with inside(*path):
            switched[path] = new = _switched(old, name)
        if type(old.hyperparameters) is not algorithm.settings:
            given = [*_keys(written, "default_settings"), *_keys(written, *path)]
            set_aside += [key for key in given if key in fields_by_key(type(old.hyperparameters))]
        if new.summary_freq != old.summary_freq:
            notes.append(f"summary_freq is lowered to {new.summary_freq}")
    if set_aside:
        notes.insert(0, f"these hyperparameters are set aside: {_listed(set_aside, ', ')}")
    if notes:
        logger.warning("With the trainer %s, %s.", name, _listed(notes, "; "))
    return _with_behaviors(run, switched)


def with_hyperparameters(
    run: RunSettings, written: Mapping[str, Any], changes: Mapping[str, Any], structurer: Structurer
) -> RunSettings:
    """Changes the hyperparameters of a run whose trainer has been switched.

    Args:
        changes: Nested like the file.
    """
    changed = {}
    for path, behavior in run.each_behavior():
        old, kind = behavior.hyperparameters, type(behavior.hyperparameters)
        # One that follows another, as beta_schedule does, goes on following it.
        derived = {x.name for x in attrs.fields(kind) if getattr(x.default, "takes_self", False)}
        derived -= {*_keys(written, "default_settings"), *_keys(written, *path)}
        given = without(_entries(old), derived)
        if inherited := _entries(_hyperparameters(changes, "default_settings")):
            own = _keys(written, *path) if path[1:] else []
            given |= without(only(inherited, fields_by_key(kind)), own)
        given = merge(given, _hyperparameters(changes, *path) or {})
        new = structurer.structure(given, kind, *path, "hyperparameters")
        with inside(*path):
            changed[path] = attrs.evolve(behavior, hyperparameters=new)
    return _with_behaviors(run, changed)


def _with_behaviors(run: RunSettings, new: Mapping[KeyPath, BehaviorSettings]) -> RunSettings:
    return attrs.evolve(
        run,
        default_settings=new.get(("default_settings",), run.default_settings),
        behaviors={key: new.get(("behaviors", key), x) for key, x in run.behaviors.items()},
    )


def _switched(behavior: BehaviorSettings, trainer_type: str) -> BehaviorSettings:
    algorithm, hyperparameters = algorithm_of(trainer_type), behavior.hyperparameters
    if type(hyperparameters) is not algorithm.settings:
        try:
            hyperparameters = algorithm.settings()
        except TypeError:
            raise ValueError(
                f"cannot be switched to {trainer_type}, which has hyperparameters without a "
                "default. Write them in the configuration, beside that trainer_type."
            ) from None
        memory = behavior.network_settings.memory
        batch_size = getattr(hyperparameters, "batch_size", None)
        if memory and batch_size and memory.sequence_length > batch_size:  # It must hold one.
            hyperparameters = attrs.evolve(hyperparameters, batch_size=memory.sequence_length)
    return attrs.evolve(
        behavior,
        trainer_type=trainer_type,
        hyperparameters=hyperparameters,
        summary_freq=min(behavior.summary_freq, algorithm.defaults.get("summary_freq", 2**63)),
    )


def _keys(data: Any, *path: str | int) -> list[str]:
    """The hyperparameters that are written for the behavior at `path`, as data or as objects."""
    return list(_entries(_hyperparameters(data, *path)))


def _hyperparameters(data: Any, *path: str | int) -> Any:
    for step in (*path, "hyperparameters"):
        data = _entries(data).get(str(step))
    return data


def _entries(section: Any) -> dict[str, Any]:
    if attrs.has(type(section)):
        return attrs.asdict(section, recurse=False)
    return {str(key): x for key, x in section.items()} if isinstance(section, Mapping) else {}


def _listed(items: Iterable[str], separator: str) -> str:
    return separator.join(dict.fromkeys(items))
