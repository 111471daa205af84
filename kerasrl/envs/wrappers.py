"""Applies `env_settings.wrappers`, and looks through wrappers for normalizers and rewards."""

import inspect
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from kerasrl.data.specs import BehaviorSpec, PythonSource
from kerasrl.envs.protocol import EnvRecipe, Records, remarks
from kerasrl.errors import ConfigError
from kerasrl.settings import EnvSettings, Plugin
from kerasrl.system.plugins import load_object, user_code

logger = logging.getLogger(__name__)

_ROUNDING = 1e-3
# A game may well have a mean, a deviation and a count of its own, so a name must tell too.
_NORMALIZER_WORDS = re.compile(r"norm(?!al)|normali|standardi|whiten|(obs\w*|running)_?(mean|rms)")
_REWARD_WORDS = re.compile(r"(^|_)(ret|rew)|Ret|Rew")
# `gymnasium.make` adds these, and they leave rewards alone.
_TRANSPARENT = (
    gymnasium.wrappers.OrderEnforcing,
    gymnasium.wrappers.PassiveEnvChecker,
    gymnasium.wrappers.TimeLimit,
)


def wrap(environment: Any, wrappers: Sequence[Plugin]) -> Any:
    """Applies the wrappers, of which the first is the innermost."""
    for index, wrapper in enumerate(wrappers):
        setting, path = f"env_settings.wrappers[{index}]", wrapper.import_path
        make = load_object(path, setting=setting)
        try:
            options = _fitted(wrapper.options, make)
        except TypeError as error:
            raise ConfigError(
                f"{setting}: {path} cannot be called with an environment and its options: "
                f"{error}. {_advice(make)}"
            ) from None
        with user_code(f"Wrapping the environment in {path} ({setting})"):
            environment = make(environment, **options)
        if not is_environment(environment):
            raise ConfigError(
                f"{setting}: {path} returned a {type(environment).__name__}. A wrapper takes an "
                "environment, and returns one."
            )
    return environment


def _fitted(options: Mapping[str, Any], make: Callable[..., Any]) -> dict[str, Any]:
    """Checks a wrapper's options, and makes YAML's lists the tuples or arrays that it declares."""
    signature = inspect.signature(make)
    signature.bind("environment", **options)
    fitted = dict(options)
    for name, parameter in signature.parameters.items():
        declared = str(parameter.annotation).lower()
        if isinstance(options.get(name), list) and "list" not in declared:
            if "tuple" in declared:
                fitted[name] = tuple(options[name])
            elif "ndarray" in declared:
                fitted[name] = np.array(options[name])
    return fitted


def _advice(make: Any) -> str:
    if not callable(make):
        return "Name a class or a function."
    _, *names = inspect.signature(make).parameters or [""]
    return f"Its options are {', '.join(names)}." if names else "It takes no options."


def describe_source(environment: Any, settings: EnvSettings) -> PythonSource:
    """Returns what a model records of the environment. Options may be private, and stay out."""
    listed = [wrapper.import_path for wrapper in settings.wrappers]
    built_in = [x for x in _running_normalizers(environment) if _name(x) not in map(_name, listed)]
    return PythonSource(settings.env_path, (*dict.fromkeys(built_in), *listed))


def warn_of_missing_wrappers(model: object, trained: BehaviorSpec, played: BehaviorSpec) -> None:
    """Warns if `model` is to play without a wrapper that it was trained under."""
    if trained.source and played.source:
        present = set(map(_name, played.source.wrappers))
        if missing := [path for path in trained.source.wrappers if _name(path) not in present]:
            logger.warning(
                "%s was trained under %s, and plays without. Unless the environment applies "
                "that itself, list it in env_settings.wrappers and give that file with --config.",
                model,
                ", ".join(missing),
            )


def _name(import_path: str) -> str:
    """Returns the name without its module, since several modules may export one class."""
    return import_path.partition(":")[2]


def is_environment(thing: object) -> bool:
    # Whatever made a PettingZoo environment has imported the package.
    pettingzoo = sys.modules.get("pettingzoo")
    kinds = (pettingzoo.ParallelEnv, pettingzoo.AECEnv) if pettingzoo else ()
    return isinstance(thing, (gymnasium.Env, gymnasium.vector.VectorEnv, *kinds))


def layers(environment: Any) -> Iterator[Any]:
    """Yields each wrapper from the outermost, then the game. An adapter's `env` counts too."""
    seen = set()
    while is_environment(environment) and id(environment) not in seen:
        seen.add(id(environment))
        yield environment
        held = (getattr(environment, name, None) for name in ("env", "aec_env", "unwrapped"))
        environment = next(filter(is_environment, held), None)


def check_normalizers(environment: Any, recipe: EnvRecipe) -> None:
    """Refuses to train a model that could not play without statistics that are saved nowhere."""
    for import_path in _running_normalizers(environment):
        name = _name(import_path)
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


def _running_normalizers(environment: Any) -> Iterator[str]:
    """Yields the import path of each layer that keeps running moments of observations."""
    for layer in layers(environment):
        # A vector environment's copies may lie in other processes, and can only be asked.
        is_batch = isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
        if is_batch and _any_copy_has(layer, "obs_rms") and not _are_frozen(layer):
            yield "gymnasium.wrappers:NormalizeObservation"
        kind = type(layer)
        is_frozen = hasattr(kind, "update_running_mean") and not layer.update_running_mean
        for name, held in {kind.__name__: layer, **vars(layer)}.items():
            is_inner = held is not layer and hasattr(type(held), "unwrapped")
            if is_frozen or is_inner or _REWARD_WORDS.search(name) or not _has_moments(held):
                continue
            names = " ".join([kind.__name__, name, type(held).__name__, *map(str, vars(held))])
            is_wrappers_own = layer is not layer.unwrapped and "mean" in vars(held)
            if is_wrappers_own or _NORMALIZER_WORDS.search(names.lower()):
                yield f"{kind.__module__}:{kind.__name__}"


def _are_frozen(batch: Any) -> bool:
    switch = "update_running_mean"
    return _any_copy_has(batch, switch) and not any(batch.call(switch))


def _any_copy_has(batch: Any, attribute: str) -> bool:
    return any(batch.call("has_wrapper_attr", attribute))


def _has_moments(thing: object) -> bool:
    names = {str(name).rpartition("_")[2] for name in getattr(thing, "__dict__", ())}
    has_spread = bool(names & {"var", "variance", "std", "m2", "M2"})
    return "mean" in names and has_spread and bool(names & {"count", "n"})


class OwnRewards:
    """Adds up what the innermost `step` of each copy pays, however often a wrapper calls it."""

    def __init__(self, games: Sequence[Any], count: int) -> None:
        self._earned = np.zeros(count, np.float32)
        self._has_differed = False
        for index, game in enumerate(games):
            rows = slice(index, index + 1) if len(games) == count else slice(count)
            game.step = _CountingStep(game, self._earned[rows])

    @staticmethod
    def of(copies: Sequence[Any]) -> "OwnRewards | None":
        """Watches single environments, or one vector environment. None if nothing wraps them."""
        inner = copies[0].unwrapped
        count = int(inner.num_envs) if isinstance(inner, VectorEnv) else len(copies)
        singles = inner.envs if isinstance(inner, SyncVectorEnv) else copies
        wrappers = gymnasium.Wrapper | VectorWrapper
        kinds = {type(x) for copy in (copies[0], *singles) for x in layers(copy)}
        if all(kind in _TRANSPARENT or not issubclass(kind, wrappers) for kind in kinds):
            return None
        return OwnRewards([copy.unwrapped for copy in singles], count)

    def clear(self) -> None:
        """Forgets what was earned so far, as by the steps that a wrapper's `reset` takes."""
        self._earned[:] = 0

    def take(self, wrapped: np.ndarray) -> np.ndarray:
        """Returns [N] rewards since `clear`. `wrapped` is what the wrappers made of them."""
        earned = np.where(np.isfinite(self._earned), self._earned, wrapped)
        if not self._has_differed and (abs(earned - wrapped) > _ROUNDING).any():
            self._has_differed = True
            remarks.info(
                "A wrapper changes the rewards. Its rewards are learned from, and every score is "
                "the game's own."
            )
        return earned


def stop_counting(copy: Any) -> None:
    """Takes OwnRewards off a copy's games, which would otherwise refer to themselves and linger."""
    inner = copy.unwrapped
    for each in inner.envs if isinstance(inner, SyncVectorEnv) else [inner]:
        own = getattr(each.unwrapped, "__dict__", {})
        if isinstance(own.get("step"), _CountingStep):
            own.update(own.pop("step").replaced)


def with_scores(records: Records, earned: np.ndarray) -> Records:
    """Gives each record its copy's own reward, but none to the first of a new episode."""
    ids, ends = records.agent_ids, records.num_ended
    scores = earned[ids]
    if ends:
        scores[ends:][np.isin(ids[ends:], ids[:ends])] = 0
    return records._replace(scores=scores)


class _CountingStep:
    """A `step` that adds up its rewards. Unlike a closure, it can be copied and pickled."""

    def __init__(self, game: Any, earned: np.ndarray) -> None:
        self.replaced = {"step": game.step} if "step" in vars(game) else {}
        self._step, self._earned = game.step, earned

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._step(*arguments, **keywords)
        try:
            self._earned += np.reshape(result[1], len(self._earned))
        except (LookupError, TypeError, ValueError):
            self._earned[:] = np.nan  # Only a wrapper makes one number of it.
        return result
