"""Reads a checkpoint of `mlagents-learn` 1.x as the variables that a checkpoint of ours holds."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from kerasrl.checkpoints.checkpoint import SavedBehavior, with_branches_joined
from kerasrl.errors import ConfigError
from kerasrl.mlagents.names import Arrays, q_networks, reward_model, team_critic, translate
from kerasrl.mlagents.runs import ACTOR, POCA_ADAM, Q_NETWORK, not_a_checkpoint, read_modules
from kerasrl.networks.body import Body
from kerasrl.settings import BehaviorSettings, behavior_from_dict

_CRITIC, _VALUE_ADAM = "Optimizer:critic", "Optimizer:value_optimizer"
_MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq"}
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)

Modules = Mapping[str, Any]
Translation = Callable[[Sequence[Arrays]], Arrays]
"""From the state dicts of the networks that one optimizer trains, to our variables' names."""


def read_torch_variables(saved: SavedBehavior) -> Arrays:
    """Translates all that the file holds, for the scene of `saved.spec`.

    A part other than the actor is left out if it is absent or malformed, and so starts afresh.

    Raises:
        ConfigError: The actor is malformed, or the run had diverged.
    """
    modules, settings = read_modules(saved.path), behavior_from_dict(saved.settings)
    body = Body(saved.spec.sensors, settings.network_settings, seed=0)
    values = _policy(read_actor(saved.path, modules, body))
    for read_part in _other_parts(saved, modules, settings, body):
        with contextlib.suppress(*_MALFORMED):
            values |= read_part()
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise ConfigError(
                f"{saved.path}: {name} holds NaN or infinity, so that run had diverged. "
                "Start from one of its earlier .pt files."
            )
    return with_branches_joined(values)


def read_actor(checkpoint: Path, modules: Modules, body: Body) -> Arrays:
    """Translates the actor, with a layer for each branch and with a shared critic's heads."""
    try:
        return translate(modules[ACTOR], body)
    except (KeyError, ValueError) as error:
        raise not_a_checkpoint(checkpoint, f"a layer in it is incomplete ({error})") from None


def _other_parts(
    saved: SavedBehavior, modules: Modules, settings: BehaviorSettings, body: Body
) -> Iterator[Callable[[], Arrays]]:
    """Yields a reader for each critic, optimizer and reward model that the file may hold."""

    def actor(states: Sequence[Arrays]) -> Arrays:
        return _policy(translate(states[0], body))

    def twins(states: Sequence[Arrays]) -> Arrays:
        return q_networks(states[0], body)

    def actor_and_critic(states: Sequence[Arrays]) -> Arrays:
        return actor(states) | critic(states[-1])

    def critic(state: Arrays) -> Arrays:
        if POCA_ADAM in modules:
            return _prefixed("team_critic/", team_critic(state, body))
        return _prefixed("critic/", translate(state, body))

    if Q_NETWORK in modules:
        critics = [modules[Q_NETWORK], modules.get("Optimizer:value_network", {})]
        yield lambda: twins(critics)
        # Their target follows a V network, which we do without.
        yield lambda: _prefixed("target_", twins(critics))
        yield lambda: _adam("q_optimizer", modules[_VALUE_ADAM], critics, twins)
        yield lambda: _adam(
            "actor_optimizer", modules["Optimizer:policy_optimizer"], [modules[ACTOR]], actor
        )
        yield lambda: _temperatures(saved)
    else:
        was_shared = any(key.startswith("value_heads.") for key in modules[ACTOR])
        networks = [modules[ACTOR]] + ([] if was_shared else [modules.get(_CRITIC, {})])
        # A head is of use only on the body that it was trained on.
        if was_shared or not settings.hyperparameters.shared_critic:
            yield lambda: critic(networks[-1])
        optimizer = modules.get(POCA_ADAM, modules.get(_VALUE_ADAM))
        yield lambda: _adam("optimizer", optimizer, networks, actor_and_critic)

    def signal_model(name: str) -> Arrays:
        network = attrs.evolve(settings.reward_signals[name].network_settings, memory=None)
        own_body = Body(saved.spec.sensors, network, seed=0)
        return _prefixed(f"rewards/{name}/", reward_model(name, modules, own_body))

    for name in settings.reward_signals.keys() & {"curiosity", "gail", "rnd"}:
        yield functools.partial(signal_model, name)


def _policy(actor: Arrays) -> Arrays:
    return {f"policy/{name}": x for name, x in actor.items() if not name.startswith("heads/")}


def _temperatures(saved: SavedBehavior) -> Arrays:
    """ML-Agents does not save SAC's entropy coefficients, but it charts them."""
    actions, (continuous, discrete) = saved.spec.actions, saved.counters["temperatures"]
    charted = [continuous if actions.continuous_size else 1.0, *[discrete] * len(actions.branches)]
    return {"log_temperatures": np.log(charted)} if min(charted) > 0 else {}


def _adam(name: str, optimizer: Any, networks: Sequence[Arrays], translated: Translation) -> Arrays:
    """Translates Adam's state, which PyTorch files by each parameter's position.

    The moments are named as the weights are, so that the same translation lays them out.

    Raises:
        ValueError, or another of `_MALFORMED`: It does not train these networks, in this order.
    """
    parameters = [(i, key) for i, state in enumerate(networks) for key in state if _is_trained(key)]
    positions = [x for group in optimizer["param_groups"] for x in group["params"]]
    steps = max((int(slots["step"]) for slots in optimizer["state"].values()), default=0)
    values = {f"{name}/steps": np.array(steps)}
    for ours, theirs in _MOMENTS.items():
        states: list[Arrays] = [{} for _ in networks]
        for position, (index, key) in zip(positions, parameters, strict=True):
            slots, shape = optimizer["state"].get(position), networks[index][key].shape
            # An LSTM's two biases get the same gradient, which is also that of our one, their sum.
            is_blank = slots is None or key.endswith(".bias_hh_l0")
            states[index][key] = moment = np.zeros(shape, np.float32) if is_blank else slots[theirs]
            if moment.shape != shape or not np.isfinite(moment).all():
                raise ValueError(key)
        values |= {f"{name}/{key}/{ours}": x for key, x in translated(states).items()}
    return values


def _is_trained(key: str) -> bool:
    """A state dict also has the normalizers' statistics, and every encoder a second time."""
    return ".normalizer." not in key and "network_body.processors." not in key


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}
