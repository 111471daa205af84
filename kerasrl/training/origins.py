"""Where a behavior's weights come from: this run's last save, another run, or ML-Agents."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kerasrl.checkpoints.checkpoint import SavedBehavior
from kerasrl.checkpoints.finding import find_behaviors, find_checkpoint
from kerasrl.checkpoints.folder import RunFolder, source_path
from kerasrl.checkpoints.mlagents import find_mlagents_checkpoint, import_mlagents
from kerasrl.checkpoints.restoring import restore
from kerasrl.errors import ConfigError
from kerasrl.files import safe_name, user_path
from kerasrl.networks.policy import Policy, action_limit
from kerasrl.settings import RunSettings, behavior_from_dict, changed_settings, settings_to_dict
from kerasrl.training.trainer import Trainer

logger = logging.getLogger(__name__)

# The network settings that weights, once trained, do not depend on.
_FREE_NETWORK_SETTINGS = ("deterministic", "sequence_length", "initialization", "initial_log_std")
_MEAN, _LOG_STD = "policy/head/mean", "policy/head/log_std"


def resume(trainer: Trainer, saved: SavedBehavior) -> dict[str, np.ndarray]:
    """Continues from this run's own checkpoint, under today's settings. Returns its arrays."""
    changes = _changes(saved, trainer)
    if fatal := [c for c in changes if _changes_network(c[0]) or c[0] == "trainer_type"]:
        raise ConfigError(
            f"'{trainer.name}' cannot be resumed, since its network is no longer the one that was "
            f"trained:\n{_listed(fatal)}\nChange that back, or start a new --run-id, where "
            "--initialize-from takes over all that still fits."
        )
    values = _needed_values(trainer, saved)
    restore(saved, trainer.variables, required_prefixes=["policy"], values=values)
    arrays = saved.read_arrays() if trainer.learner else {}
    trainer.restore_progress(saved.step, saved.reward, saved.counters, arrays)
    logger.info("Resuming '%s' from step %d.", trainer.name, saved.step)
    if changes:
        logger.info("These settings have changed, and apply from now on:\n%s", _listed(changes))
    return arrays


def initialize(
    trainer: Trainer, run: RunSettings, folder: RunFolder, began_from: str | None = None
) -> None:
    """Takes the weights that `init_path` or --initialize-from names, if either does.

    Args:
        began_from: The --initialize-from with which a resumed run began.
    """
    path = _source(trainer, run, folder, began_from)
    if path is None:
        if trainer.settings.frozen:
            raise ConfigError(
                f"'{trainer.name}' is frozen but has no weights. Give it an init_path."
            )
        if not trainer.learner:
            logger.warning(
                "'%s' plays untrained. Add --resume or --initialize-from to load a model.",
                trainer.name,
            )
        return
    if checkpoint := find_mlagents_checkpoint(path, trainer.name):
        import_mlagents(checkpoint, trainer.variables, trainer.policy)
        return
    # Between two runs of one behavior each, its name is free to differ.
    is_only_one = len(run.behaviors) <= 1 and len(find_behaviors(path)) == 1
    saved = find_checkpoint(path, None if is_only_one else trainer.name)
    values = _needed_values(trainer, saved)
    values = _convert_action_head(values, saved, trainer.policy)
    required = [] if trainer.learner else ["policy"]
    restore(saved, trainer.variables, required_prefixes=required, values=values)
    logger.info("'%s' starts from %s.", trainer.name, saved.path)
    if changes := [change for change in _changes(saved, trainer) if _changes_network(change[0])]:
        logger.warning(
            "Its network was trained with other settings, so it may act differently:\n%s",
            _listed(changes),
        )


def _source(
    trainer: Trainer, run: RunSettings, folder: RunFolder, began_from: str | None
) -> Path | None:
    given, name, other = run.checkpoint_settings, trainer.name, None
    if given.initialize_from:
        other = folder.relocated(source_path(given.results_dir, given.initialize_from))
    elif began_from:
        # The flag cannot be taken back now, so a behavior that is new to both runs starts afresh.
        other = source_path(given.results_dir, began_from)
        if not (name in find_behaviors(other) or (other / safe_name(name)).is_dir()):
            other = None
    if not trainer.settings.init_path:
        return other
    path = user_path(trainer.settings.init_path)
    if other and len(path.parts) == 1 and not path.exists():
        return find_behaviors(other).get(name, other / safe_name(name)) / path
    return folder.relocated(path)


def _changes(saved: SavedBehavior, trainer: Trainer) -> list[tuple[str, object, object]]:
    then = settings_to_dict(behavior_from_dict(saved.settings))
    return changed_settings(then, settings_to_dict(trainer.settings))


def _needed_values(trainer: Trainer, saved: SavedBehavior) -> dict[str, np.ndarray]:
    values = saved.read_variables()
    if trainer.learner and saved.settings["trainer_type"] != "bc":
        return values
    return {
        name: value
        for name, value in values.items()
        if name.startswith("policy/") or name in trainer.variables
    }


def _convert_action_head(
    values: dict[str, np.ndarray], saved: SavedBehavior, policy: Policy
) -> dict[str, np.ndarray]:
    """Rescales a Gaussian head that had other bounds or units, so that it acts as it did.

    Under SAC's tanh that holds only near the middle of the range: 0.5 becomes 0.46.
    """
    then = behavior_from_dict(saved.settings)
    actions = policy.spec.actions
    is_comparable = saved.spec.actions.continuous_size == actions.continuous_size
    if _LOG_STD not in values or not is_comparable:
        return values
    old_scale, old_offset = saved.spec.actions.scaling(action_limit(then.network_settings, False))
    scale, offset = actions.scaling(policy.action_limit)
    scale = np.where(scale > 0, scale, 1)
    stretch = np.where(old_scale > 0, old_scale / scale, 1)
    converted = values | {
        f"{_MEAN}/kernel": values[f"{_MEAN}/kernel"] * stretch,
        f"{_MEAN}/bias": values[f"{_MEAN}/bias"] * stretch + (old_offset - offset) / scale,
        _LOG_STD: values[_LOG_STD] + np.log(stretch),
    }
    if policy.squashed:
        converted[f"{_LOG_STD}/kernel"] = np.zeros_like(values[f"{_MEAN}/kernel"])
        converted[f"{_LOG_STD}/bias"] = converted.pop(_LOG_STD)
    return converted


def _changes_network(key: str) -> bool:
    return key.startswith("network_settings.") and not key.endswith(_FREE_NETWORK_SETTINGS)


def _listed(changes: list[tuple[str, object, object]]) -> str:
    def shown(value: object) -> str:
        return (
            "absent" if value is None else "present" if isinstance(value, Mapping) else str(value)
        )

    return "\n".join(f"  {key} was {shown(old)}, now {shown(new)}" for key, old, new in changes)
