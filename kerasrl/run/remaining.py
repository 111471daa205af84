"""What a resumed run has left to do, as far as that is known without starting its game."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from kerasrl.envs.kinds import find_kind
from kerasrl.export.contract import list_versions
from kerasrl.run.same_game.watch import has_other_goal
from kerasrl.run.scores.best import meets_target
from kerasrl.run.starting.sources import check_same_network
from kerasrl.settings import BehaviorSettings, RunSettings
from kerasrl.store.folder import RunFolder
from kerasrl.store.manifests import Entry
from kerasrl.store.saves import CheckpointStore, SavedRun
from kerasrl.store.status import TrainingStatus


@attrs.frozen(kw_only=True)
class Remaining:
    """The saved behaviors, by how far they are under today's settings, which may drop some.

    Attributes:
        at_max_steps: Each one's `max_steps`.
        is_over: There is nothing to train, and the configuration names no new behavior.
    """

    unfinished: frozenset[str]
    at_max_steps: Mapping[str, int]
    at_target: frozenset[str]
    at_plateau: frozenset[str]
    is_over: bool

    @property
    def finished(self) -> set[str]:
        return {*self.at_max_steps, *self.at_target, *self.at_plateau}


def without_outdated_targets(settings: RunSettings, folder: RunFolder, saved: SavedRun) -> SavedRun:
    """Returns the save without a `target_reward` or a plateau that was reached on another task."""
    if not has_other_goal(saved.run_state, folder, settings):
        return saved
    reopened = {"reward_at_target": None, "has_plateaued": False}
    behaviors = {
        name: attrs.evolve(behavior, counters=behavior.counters | reopened)
        for name, behavior in saved.behaviors.items()
    }
    return attrs.evolve(saved, behaviors=behaviors)


def find_remaining(settings: RunSettings, saved: SavedRun) -> Remaining:
    is_only = _has_only_one(settings, saved)
    unfinished, at_max_steps, at_target, at_plateau = set(), {}, set(), set()
    for name, behavior in saved.behaviors.items():
        given = _settings_of(name, settings, is_only=is_only)
        if given is None or given.frozen or settings.checkpoint_settings.inference:
            continue
        if behavior.step >= given.max_steps:
            at_max_steps[name] = given.max_steps
        elif meets_target(behavior.counters.get("reward_at_target"), given.target_reward):
            at_target.add(name)
        elif given.stop_on_plateau and behavior.counters.get("has_plateaued"):
            at_plateau.add(name)
        else:
            unfinished.add(name)
    known = {*saved.behaviors, *saved.run_state.get("configured", ())}
    has_new = not is_only and not known.issuperset(settings.behaviors)
    return Remaining(
        unfinished=frozenset(unfinished),
        at_max_steps=at_max_steps,
        at_target=frozenset(at_target),
        at_plateau=frozenset(at_plateau),
        is_over=bool(at_max_steps or at_target or at_plateau) and not unfinished and not has_new,
    )


def check_networks(settings: RunSettings, saved: SavedRun, left: Remaining) -> None:
    """Refuses other network settings for a behavior that is to train on."""
    for name in sorted(left.unfinished & saved.behaviors.keys()):
        if given := _settings_of(name, settings, is_only=_has_only_one(settings, saved)):
            check_same_network(saved.behaviors[name], given, settings.checkpoint_settings)


def how_to_train_on(limits: Sequence[str], *, at_plateau: bool) -> str:
    """Returns what to change, given the names of the limits that a finished run has reached."""
    remedies = [f"raise {' or '.join(limits)}"] if limits else []
    return " or ".join([*remedies, "turn off stop_on_plateau"] if at_plateau else remedies)


def is_exported(folder: RunFolder, store: CheckpointStore, behavior: str) -> bool:
    """Whether all of a behavior's models are there. A kill may have come before its exports."""
    newest = store.newest(behavior)
    return (
        newest is not None
        and folder.numbered_model(behavior, newest.step).exists()
        and bool(list_versions(folder.serving(behavior)))
        and not unexported(folder, store, TrainingStatus(folder.logs), behavior)
    )


def unexported(
    folder: RunFolder, store: CheckpointStore, status: TrainingStatus, behavior: str
) -> list[Entry]:
    """Returns the checkpoints whose model is missing, or not known to be theirs. Oldest first."""

    def is_listed(key: str, model: Path, field: str, value: object) -> bool:
        listed = status.get(behavior, key)
        return isinstance(listed, Mapping) and listed.get(field) == value and model.exists()

    numbered, best = store.numbered(behavior), store.best(behavior)
    entries = {x for x in numbered if not folder.numbered_model(behavior, x.step).exists()}
    for newest in numbered[-1:]:
        if not is_listed("final_checkpoint", folder.model(behavior), "steps", newest.step):
            entries.add(newest)
    best_model = folder.best_model(behavior)
    if best and not is_listed("best_checkpoint", best_model, "creation_time", best.time):
        entries.add(best)
    return sorted(entries, key=lambda entry: entry.serial)


def _has_only_one(settings: RunSettings, saved: SavedRun) -> bool:
    kind = find_kind(settings.env_settings.env_path)
    return len(saved.behaviors) == len(settings.behaviors) == 1 and not kind.has_late_behaviors


def _settings_of(name: str, run: RunSettings, *, is_only: bool) -> BehaviorSettings | None:
    if is_only:
        return next(iter(run.behaviors.values()))
    built_in = None if run.behaviors else BehaviorSettings()
    return run.behaviors.get(name) or run.default_settings or built_in
