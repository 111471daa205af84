"""Gives a trainer its weights: those of this run's last save, of another run, or ML-Agents'."""

import logging
from pathlib import Path

import numpy as np

from kerasrl.checkpoints.checkpoint import SavedBehavior
from kerasrl.checkpoints.restoring import restore
from kerasrl.errors import ConfigError
from kerasrl.inference.entities import entity_inputs
from kerasrl.inference.packages import PACKAGE_NAMES
from kerasrl.mlagents.importing import import_mlagents
from kerasrl.networks.growth.copying import grow
from kerasrl.networks.growth.matching import match_scene
from kerasrl.networks.growth.origins import SceneMatch
from kerasrl.networks.growth.report import report_match
from kerasrl.networks.head_conversion import convert_gaussian_head
from kerasrl.networks.policy import action_limit
from kerasrl.networks.rescaling import can_rescale
from kerasrl.settings import (
    CheckpointSettings,
    behavior_from_dict,
)
from kerasrl.spaces.specs import BehaviorSpec, ExportTarget
from kerasrl.training.changes import (
    changes_network,
    changes_since,
    check_same_network,
    listed,
    refusal,
)
from kerasrl.training.trainer import Trainer
from kerasrl.training.weight_sources import WeightSource

logger = logging.getLogger(__name__)


def resume(
    trainer: Trainer, saved: SavedBehavior, run: CheckpointSettings
) -> dict[str, np.ndarray]:
    """Continues from this run's own checkpoint, under today's settings. Returns its arrays."""
    check_same_network(saved, trainer.settings, run)
    check_same_scene(trainer, trainer.policy.spec, saved.spec, run)
    values = _needed_values(trainer, saved)
    if _is_outdated(trainer, saved):
        values = _fresh_where_unfit(trainer, values)
    restore(saved, trainer.variables, required_prefixes=["policy"], values=values)
    arrays = saved.read_arrays() if trainer.learner else {}
    trainer.restore_replay(saved)
    counters = saved.counters
    if trainer.learner and counters["learner"]:
        counters = counters | {"learner": trainer.learner.save()[0] | counters["learner"]}
    trainer.restore_progress(saved.step, saved.reward, counters, arrays)
    logger.info("Resuming '%s' from step %d.", trainer.name, saved.step)
    if changes := changes_since(saved, trainer.settings):
        logger.info("These settings have changed, and apply from now on:\n%s", listed(changes))
    _warn_of_another_package(trainer, saved)
    return arrays


def check_same_scene(
    trainer: Trainer, spec: BehaviorSpec, trained: BehaviorSpec, run: CheckpointSettings
) -> None:
    """A run has one scene, since its checkpoints, replay and opponents all depend on it."""
    if not spec.fits(trained):
        raise refusal(
            f"'{trainer.name}' now has {spec.describe()}, but it was trained with "
            f"{trained.describe()}. Change the scene back and --resume. Or, to keep its training "
            "in the changed scene,",
            trainer.settings,
            run,
        )


def initialize(trainer: Trainer, source: WeightSource | None) -> None:
    """Starts from another run's weights, if there are any."""
    if source is None:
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
    if isinstance(source, Path):
        match = import_mlagents(source, trainer.variables, trainer.policy, trainer.settings)
        losses = _expect_raw_vectors(trainer, match) or []
    else:
        match, losses = _start_from_ours(trainer, source)
    report_match(trainer.name, match, losses)


def _start_from_ours(trainer: Trainer, source: SavedBehavior) -> tuple[SceneMatch, list[str]]:
    """Returns how the scenes were matched, and any other reasons why skill is lost."""
    policy, settings, then = trainer.policy, trainer.settings, behavior_from_dict(source.settings)
    match = match_scene(policy.spec, source.spec, settings.init_mapping, policy.settings)
    values = convert_gaussian_head(
        _needed_values(trainer, source),
        source.spec.actions,
        action_limit(then.network_settings, False),
        policy,
        match.continuous,
    )
    state, is_same = settings.algorithm.state, then.trainer_type == settings.trainer_type
    values = grow(
        values, trainer.variables, match, trained=then, settings=settings, growth=state.growth
    )
    own = state.of_one_run + (() if is_same else state.of_this_learner)
    values |= {k: x.numpy() for k, x in trainer.variables.items() if k.startswith(own)}
    if _is_outdated(trainer, source) or not is_same:
        values = _fresh_where_unfit(trainer, values)
    required = [] if trainer.learner else ["policy"]
    misfits = restore(source, trainer.variables, required_prefixes=required, values=values)
    logger.info("'%s' starts from %s.", trainer.name, source.path)
    changes = [change for change in changes_since(source, settings) if changes_network(change[0])]
    losses = _expect_raw_vectors(trainer, match)
    if losses is not None:
        changes = [change for change in changes if change[0] != "network_settings.normalize"]
        misfits = [name for name in misfits if "/preprocessor/" not in name]
    losses = losses or []
    if changes:
        logger.warning(
            "Its network was trained with other settings, so it may act differently:\n%s",
            listed(changes),
        )
    has_other_activation = then.network_settings.activation != policy.settings.activation
    if has_other_activation or any(name.startswith("policy/") for name in misfits):
        losses.append("parts of its policy do not fit today's network_settings or trainer_type")
    return match, losses


def _warn_of_another_package(trainer: Trainer, saved: SavedBehavior) -> None:
    spec = trainer.policy.spec
    has_other_form = [saved.spec.target, spec.target].count(ExportTarget.UNITY_2) == 1
    if has_other_form and spec.target in PACKAGE_NAMES and entity_inputs(spec):
        logger.warning(
            "'%s' is exported for Unity's %s from here on. Its best model is made again, but the "
            "earlier numbered ones would get their entities scrambled there: make those with "
            "`kerasrl export --unity-package`.",
            trainer.name,
            PACKAGE_NAMES[spec.target],
        )


def _is_outdated(trainer: Trainer, saved: SavedBehavior) -> bool:
    return saved.learner_version < trainer.settings.algorithm.state.version


def _fresh_where_unfit(trainer: Trainer, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Gives the learner's variables that `values` do not fit their present, untrained values."""
    fitted = {name: x for name, x in values.items() if name.startswith("policy/")}
    for name, variable in trainer.variables.items():
        if not name.startswith("policy/"):
            fits = name in values and values[name].shape == variable.shape
            fitted[name] = values[name] if fits else variable.numpy()
    return fitted


def _needed_values(trainer: Trainer, saved: SavedBehavior) -> dict[str, np.ndarray]:
    values = saved.read_variables()
    algorithm = behavior_from_dict(saved.settings).algorithm
    values = algorithm.state.upgraded(values, saved.learner_version, saved.path)
    if trainer.learner and not algorithm.is_offline:
        return values
    return {
        name: value
        for name, value in values.items()
        if name.startswith("policy/") or name in trainer.variables
    }


def _expect_raw_vectors(trainer: Trainer, match: SceneMatch) -> list[str] | None:
    """For a policy without statistics, under an algorithm that insists on them: what that costs.

    None for any other policy.
    """
    normalizers = trainer.policy.preprocessor.normalizers.items()
    is_raw = any(not x.count.numpy() for i, x in normalizers if match.sensors[i] is not None)
    if not (is_raw and trainer.settings.algorithm.always_normalizes):
        return None
    trainer.was_trained_on_raw_vectors = can_rescale(trainer.policy)
    if trainer.was_trained_on_raw_vectors:
        return []
    return [
        f"it was trained without normalize, which {trainer.settings.trainer_type} always uses, "
        "and an encoder of yours or a single layer with goals cannot make up for that"
    ]
