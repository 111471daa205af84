"""Finds wrappers that normalize by running statistics, which no checkpoint or model holds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from kerasrl.envs.protocol import remarks
from kerasrl.envs.python.layers import layers


class RunningNormalizer(NamedTuple):
    import_path: str
    is_for_rewards: bool


# A vector environment's copies may lie in other processes, and can only be asked.
_IN_COPIES = {
    "obs_rms": RunningNormalizer("gymnasium.wrappers:NormalizeObservation", False),
    "return_rms": RunningNormalizer("gymnasium.wrappers:NormalizeReward", True),
}


def running_normalizers(environment: Any) -> Iterator[RunningNormalizer]:
    """Gymnasium's, and the many copies of its `RunningMeanStd` in other people's wrappers."""
    for layer in layers(environment):
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            for attribute, normalizer in _IN_COPIES.items():
                if any(layer.call("has_wrapper_attr", attribute)):
                    yield normalizer
        kind = type(layer)
        for name, held in {kind.__name__: layer, **vars(layer)}.items():
            is_inner = held is not layer and hasattr(type(held), "unwrapped")
            if not is_inner and _is_running_moments(held):
                is_for_rewards = any(word in name.lower() for word in ("ret", "rew"))
                yield RunningNormalizer(f"{kind.__module__}:{kind.__name__}", is_for_rewards)


def warn_of_normalizers(environment: Any) -> None:
    for import_path, is_for_rewards in dict.fromkeys(running_normalizers(environment)):
        name = import_path.partition(":")[2]
        if is_for_rewards:
            remarks.warning(
                "%s scales rewards by running statistics that are in no checkpoint, and start "
                "anew at each resume and evaluation. Every reported reward, target_reward and the "
                "choice of the best model go by its shifting scale. Remove it. PPO's "
                "hyperparameter `scale_rewards: true` does the same, for learning alone.",
                name,
            )
        else:
            remarks.warning(
                "%s normalizes observations by running statistics that are in no checkpoint and "
                "no exported model. They start anew at each resume and evaluation, and without "
                "them the model plays badly. Remove it, and set `normalize: true` in "
                "network_settings, whose statistics are saved and exported.",
                name,
            )


def _is_running_moments(thing: object) -> bool:
    names = {str(name).rpartition("_")[2] for name in getattr(thing, "__dict__", ())}
    has_spread = bool(names & {"var", "variance", "std", "m2", "M2"})
    return "mean" in names and has_spread and bool(names & {"count", "n"})
