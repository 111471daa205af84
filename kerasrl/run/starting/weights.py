"""Gives a trainer the weights of a checkpoint: its run's own, or another run's.

This is the one restore path. A checkpoint of ML-Agents', or of an earlier version of a learner,
differs only in how `_read` comes by its variables.
"""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from kerasrl.data.specs import BehaviorSpec, ExportTarget
from kerasrl.errors import ConfigError
from kerasrl.export.onnx_file import entity_inputs
from kerasrl.export.unity_check import PACKAGE_NAMES
from kerasrl.networks.growth.copying import forget_readings, grow
from kerasrl.networks.growth.labels import SceneMatch
from kerasrl.networks.growth.matching import match_scene
from kerasrl.networks.growth.readings import ReadingCheck, ReadingRecord
from kerasrl.networks.growth.report import report_match
from kerasrl.networks.policy import action_limit
from kerasrl.networks.rescaling import (
    can_rescale,
    convert_gaussian_head,
    shrinks_actions,
    with_old_clipping,
)
from kerasrl.networks.variables import POLICY, assign, name_parts, policy_differences
from kerasrl.run.self_play import League
from kerasrl.run.starting.mlagents import find_trained_scene, read_torch_variables
from kerasrl.run.starting.sources import (
    changes_network,
    changes_since,
    check_same_network,
    listed,
    refusal,
)
from kerasrl.run.trainer import Trainer
from kerasrl.settings import BehaviorSettings, CheckpointSettings, behavior_from_dict
from kerasrl.store.checkpoint import SavedBehavior

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

_NORMALIZERS = f"{POLICY}preprocessor/"


def resume(
    trainer: Trainer, saved: SavedBehavior, run: CheckpointSettings, league: League | None = None
) -> ReadingRecord:
    """Continues from this run's own checkpoint, under today's settings.

    Returns:
        The record of the readings that its weights were trained on.

    Raises:
        CannotResume: The network or the scene has changed. Nothing has been assigned.
    """
    check_same_network(saved, trainer.settings, run)
    saved, then, values = _read(trainer, saved, is_resumed=True)
    check_same_scene(trainer, trainer.policy.spec, saved.spec, run)
    if differences := policy_differences(values, trainer.variables):
        problem = f"{_other_network(trainer, saved, differences)} Or, to keep all that still fits,"
        raise refusal(problem, trainer.settings, run)
    fresh = _assign(trainer, saved, values)
    arrays = saved.read_arrays()
    if not saved.is_mlagents:
        trainer.restore_replay(saved)
    restore_progress(trainer, saved, arrays)
    if league and "league" in saved.counters:
        league.restore(
            league.save()[0] | saved.counters["league"], _with_snapshots(trainer, arrays)
        )

    whose = " of ML-Agents' checkpoint" if saved.is_mlagents else ""
    afresh = _afresh(fresh, trainer)
    logger.info("Resuming '%s' from step %d%s.%s", trainer.name, saved.step, whose, afresh)
    if changes := changes_since(saved, trainer.settings):
        logger.info("These settings have changed, and apply from now on:\n%s", listed(changes))
    _warn_of_another_package(trainer, saved)
    return ReadingRecord.of_checkpoint(saved.spec, then, arrays, values)


def restore_progress(trainer: Trainer, saved: SavedBehavior, arrays: Arrays) -> None:
    """Restores all but the variables. A counter that the checkpoint lacks stays as it starts."""
    fresh = trainer.state().counters
    counters: dict[str, Any] = fresh | saved.counters
    if fresh["learner"] and counters["learner"]:
        counters["learner"] = fresh["learner"] | counters["learner"]
    trainer.restore_progress(saved.step, saved.reward, counters, arrays)


def check_same_scene(
    trainer: Trainer, spec: BehaviorSpec, trained: BehaviorSpec, run: CheckpointSettings
) -> None:
    """Refuses another scene, since a run's checkpoints, replay and opponents depend on its own."""
    if not spec.fits(trained):
        raise refusal(
            f"'{trainer.name}' now has {spec.describe()}, but it was trained with "
            f"{trained.describe()}. Change the scene back and --resume. Or, to keep its training "
            "in the changed scene,",
            trainer.settings,
            run,
        )


def initialize(trainer: Trainer, source: SavedBehavior) -> ReadingCheck:
    """Starts from another run's weights, whose scene may have been another.

    Returns:
        The check that its first steps must pass, with what the weights have seen.
    """
    policy, settings = trainer.policy, trainer.settings
    source, then, values = _read(trainer, source, is_resumed=False)
    match = match_scene(policy.spec, source.spec, settings.init_mapping, policy.settings)
    seen = ReadingRecord.of_checkpoint(source.spec, then, source.read_arrays(), values)
    has_shrunk = shrinks_actions(values, policy)
    values = _adapted(trainer, values, match, then, seen.constants(then.network_settings))

    differences = policy_differences(values, trainer.variables)
    # ML-Agents' settings were taken to be today's, so a difference shows the translation wrong.
    if differences and (source.is_mlagents or not trainer.learner):
        remedy = " If the sensors have changed, keep ML-Agents' .onnx file, which tells the old."
        raise ConfigError(
            _other_network(trainer, source, differences) + remedy * source.is_mlagents
        )
    of_one_run = settings.algorithm.state.of_one_run
    fresh = [name for name in _assign(trainer, source, values) if not name.startswith(of_one_run)]
    logger.info("'%s' starts from %s.%s", trainer.name, source.path, _afresh(fresh, trainer))

    losses = _expect_raw_vectors(trainer, match)
    made_up_for = ("unscaled_actions",) if losses is None else ("unscaled_actions", "normalize")
    changes = [x for x in changes_since(source, settings) if changes_network(x[0])]
    changes = [x for x in changes if x[0].removeprefix("network_settings.") not in made_up_for]
    losses = losses or []
    if changes:
        logger.warning(
            "Its network was trained with other settings, so it may act differently:\n%s",
            listed(changes),
        )
    if differences or then.network_settings.activation != policy.settings.activation:
        losses.append("parts of its policy do not fit today's network_settings or trainer_type")
    if has_shrunk:
        losses.append(
            f"{settings.trainer_type} passes its actions through a tanh, which weakens the "
            "strongest by a quarter (trainer_type: auto keeps them)"
        )
    report_match(trainer.name, match, losses, is_stated=bool(settings.init_mapping))
    return ReadingCheck(trainer.name, match, settings, seen, source.reward)


def _read(
    trainer: Trainer, saved: SavedBehavior, *, is_resumed: bool
) -> tuple[SavedBehavior, BehaviorSettings, Arrays]:
    """Returns a checkpoint with its scene, its settings, and its variables under today's names."""
    then = behavior_from_dict(saved.settings)
    if saved.is_mlagents:
        spec, settings = trainer.policy.spec, trainer.settings
        scene = find_trained_scene(saved, spec, settings, may_differ=not is_resumed)
        saved = attrs.evolve(saved, spec=scene)
    values = read_torch_variables(saved) if saved.is_mlagents else saved.read_variables()
    return saved, then, then.algorithm.state.upgraded(values, saved.learner_version, saved.path)


def _adapted(
    trainer: Trainer,
    values: Arrays,
    match: SceneMatch,
    then: BehaviorSettings,
    constants: Mapping[tuple[int, int], float],
) -> Arrays:
    """Returns what a new run takes of another's variables, fitted to its scene and its learner."""
    settings, variables = trainer.settings, trainer.variables
    state = settings.algorithm.state
    values = forget_readings(values, constants, match.old, then, state.growth)
    values = with_old_clipping(values, trainer.policy)
    limit = action_limit(then.network_settings, False)
    values = convert_gaussian_head(
        values, match.old.actions, limit, trainer.policy, match.continuous
    )
    values = grow(values, variables, match, trained=then, settings=settings, growth=state.growth)
    is_same = then.trainer_type == settings.trainer_type
    own = state.of_one_run + (() if is_same else state.of_this_learner)
    values = {name: value for name, value in values.items() if not name.startswith(own)}
    if settings.algorithm.always_normalizes:  # `_expect_raw_vectors` makes up for those it lacks.
        values = {k: x.numpy() for k, x in variables.items() if k.startswith(_NORMALIZERS)} | values
    return values


def _assign(trainer: Trainer, saved: SavedBehavior, values: Arrays) -> list[str]:
    """Assigns what fits, and names the rest. An ensemble that has grown repeats its one member."""
    if saved.learner_version < trainer.settings.algorithm.state.version:
        for name in values.keys() & trainer.variables.keys():
            with contextlib.suppress(ValueError):
                if not name.startswith(POLICY):
                    values[name] = np.broadcast_to(values[name], trainer.variables[name].shape)
    return assign(values, trainer.variables)


def _with_snapshots(trainer: Trainer, arrays: Arrays) -> Arrays:
    """Completes the opponents that were saved before the policy had all of today's variables."""
    snapshots = {name.partition("/weights/")[0] for name in arrays if "/weights/" in name}
    latest = trainer.team_request().weights.arrays if snapshots else {}
    return {f"{x}/weights/{name}": latest[name] for x in snapshots for name in latest} | arrays


def _other_network(trainer: Trainer, saved: SavedBehavior, differences: str) -> str:
    return (
        f"The network in {saved.path} is not the one that '{trainer.name}' has now:\n"
        f"{differences}\nUse the scene, trainer_type and network_settings of that run."
    )


def _afresh(names: list[str], trainer: Trainer) -> str:
    return f" These start afresh: {name_parts(names, trainer.variables)}." if names else ""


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


def _expect_raw_vectors(trainer: Trainer, match: SceneMatch) -> list[str] | None:
    """Prepares a policy without statistics for a learner that insists on them.

    Returns:
        The reasons why that loses its skill, if any. None for a policy that has statistics.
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
