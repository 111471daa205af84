"""How a behavior's settings differ from its checkpoint's, and which of that rules out a resume.

None of this needs TensorFlow or the game, so a refusal comes before the prompt to press Play.
"""

from collections.abc import Mapping, Sequence

from kerasrl.checkpoints.checkpoint import SavedBehavior
from kerasrl.checkpoints.resuming import CannotResume
from kerasrl.settings import (
    BehaviorSettings,
    CheckpointSettings,
    behavior_from_dict,
    changed_settings,
    settings_to_dict,
)

# The network settings that weights, once trained, do not depend on.
_FREE_NETWORK_SETTINGS = ("deterministic", "sequence_length", "initialization", "initial_log_std")

Change = tuple[str, object, object]
"""A key, its value then, and its value now."""


def changes_since(saved: SavedBehavior, settings: BehaviorSettings) -> list[Change]:
    then = settings_to_dict(behavior_from_dict(saved.settings))
    return changed_settings(then, settings_to_dict(settings))


def changes_network(key: str) -> bool:
    return key.startswith("network_settings.") and not key.endswith(_FREE_NETWORK_SETTINGS)


def check_same_network(
    saved: SavedBehavior, settings: BehaviorSettings, run: CheckpointSettings
) -> None:
    changes = changes_since(saved, settings)
    if fatal := [c for c in changes if changes_network(c[0]) or c[0] == "trainer_type"]:
        was = saved.settings["trainer_type"]
        flag = f" (with --trainer {was}, say)" if was != settings.trainer_type else ""
        raise refusal(
            f"'{saved.behavior}' cannot be resumed, since its network is no longer the one that "
            f"was trained:\n{listed(fatal)}\nChange that back{flag}. Or, to keep all that still "
            "fits,",
            settings,
            run,
        )


def refusal(problem: str, settings: BehaviorSettings, run: CheckpointSettings) -> CannotResume:
    # They describe how this run began, and would outweigh --initialize-from.
    stale = [key for key in ("init_path", "init_mapping") if getattr(settings, key)]
    problem += f" remove its {' and '.join(stale)}, and" if stale else ""
    return CannotResume(problem, run_id=run.run_id, results_dir=run.results_dir)


def listed(changes: Sequence[Change]) -> str:
    def shown(value: object) -> str:
        return (
            "absent" if value is None else "present" if isinstance(value, Mapping) else str(value)
        )

    return "\n".join(f"  {key} was {shown(old)}, now {shown(new)}" for key, old, new in changes)
