"""Finds wrappers that normalize observations by running statistics, which no model holds."""

from collections.abc import Iterator
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from kerasrl.envs.protocol import EnvRecipe, remarks
from kerasrl.envs.python.layers import layers
from kerasrl.errors import ConfigError


def running_normalizers(environment: Any) -> Iterator[str]:
    """Yields the import paths of Gymnasium's, and of others that keep a mean, spread and count."""
    for layer in layers(environment):
        # A vector environment's copies may lie in other processes, and can only be asked.
        is_batch = isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
        if is_batch and _any_copy_has(layer, "obs_rms") and not _are_frozen(layer):
            yield "gymnasium.wrappers:NormalizeObservation"
        kind = type(layer)
        is_frozen = hasattr(kind, "update_running_mean") and not layer.update_running_mean
        for name, held in {kind.__name__: layer, **vars(layer)}.items():
            is_inner = held is not layer and hasattr(type(held), "unwrapped")
            is_for_rewards = any(word in name.lower() for word in ("ret", "rew"))
            if not (is_frozen or is_inner or is_for_rewards) and _is_running_moments(held):
                yield f"{kind.__module__}:{kind.__name__}"


def check_normalizers(environment: Any, recipe: EnvRecipe) -> None:
    """Refuses to train a model that could not play without statistics that are saved nowhere."""
    for import_path in running_normalizers(environment):
        name = import_path.partition(":")[2]
        fault = f"{name} normalizes observations by running statistics that no model holds"
        if not recipe.trains:
            remarks.warning("%s. They start anew here, so the first episodes score low.", fault)
            continue
        is_listed = any(x.import_path.endswith(f":{name}") for x in recipe.settings.wrappers)
        raise ConfigError(
            f"{fault}, so the trained model would play badly. Remove it from "
            f"{'env_settings.wrappers' if is_listed else 'the code that makes the environment'}, "
            "and set `normalize: true` in network_settings, whose statistics are exported."
        )
    if any(
        isinstance(layer, AsyncVectorEnv) and _any_copy_has(layer, "return_rms")
        for layer in layers(environment)
    ):
        remarks.warning(
            "NormalizeReward hides the game's rewards in the processes of an AsyncVectorEnv, so "
            "every score has its shifting scale. Put gymnasium.wrappers.vector.NormalizeReward "
            "around the whole batch instead."
        )


def _are_frozen(batch: Any) -> bool:
    switch = "update_running_mean"
    return _any_copy_has(batch, switch) and not any(batch.call(switch))


def _any_copy_has(batch: Any, attribute: str) -> bool:
    return any(batch.call("has_wrapper_attr", attribute))


def _is_running_moments(thing: object) -> bool:
    names = {str(name).rpartition("_")[2] for name in getattr(thing, "__dict__", ())}
    has_spread = bool(names & {"var", "variance", "std", "m2", "M2"})
    return "mean" in names and has_spread and bool(names & {"count", "n"})
