"""Takes what a learner needs to go on from a checkpoint of ML-Agents: all but the actor."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.checkpoints.checkpoint import with_branches_joined
from kerasrl.mlagents.moments import read_adam
from kerasrl.mlagents.names import Arrays, translate
from kerasrl.mlagents.other_networks import q_networks, reward_model, team_critic
from kerasrl.networks.body import Body
from kerasrl.networks.policy import Policy
from kerasrl.settings import BehaviorSettings, NetworkSettings

_ACTOR, _CRITIC, _Q = "Policy", "Optimizer:critic", "Optimizer:q_network"
_POCA_ADAM, _VALUE_ADAM = "Optimizer:adam", "Optimizer:value_optimizer"
_TEMPERATURE_TAGS = ("Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff")
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)

Translation = Callable[[Sequence[Arrays]], Arrays]
"""From the state dicts of the networks that one optimizer trains, to our variables' names."""


def trainer_type_of(saved: Mapping[str, Any]) -> str:
    return "sac" if _Q in saved else "poca" if _POCA_ADAM in saved else "ppo"


class LearnerState:
    """Assigns each part that fits as a whole. The others stay as they were initialized.

    Attributes:
        taken, missed: The parts, in words.
    """

    def __init__(
        self, saved: Mapping[str, Any], variables: Mapping[str, tf.Variable], policy: Policy
    ) -> None:
        self.taken: list[str] = []
        self.missed: list[str] = []
        self._saved = saved
        self._variables = variables
        self._policy = policy
        self._carried = {name for name in variables if name.startswith("policy/")}

    def load(self, settings: BehaviorSettings, statistics: Mapping[str, float]) -> None:
        if settings.trainer_type == "sac":
            has_moments = self._load_sac(list(settings.reward_signals), statistics)
        else:
            has_moments = self._load_on_policy(list(settings.reward_signals))
        self._note("Adam's moments", has_moments)
        for name, signal in settings.reward_signals.items():
            if name != "extrinsic":
                self._load_reward_model(name, attrs.evolve(signal.network_settings, memory=None))
        if settings.behavioral_cloning:
            self.missed.append("cloning's optimizer")

    def _load_on_policy(self, streams: list[str]) -> bool:
        saved, body = self._saved, self._policy.body
        is_poca = _POCA_ADAM in saved
        prefix = "team_critic/" if is_poca else "critic/"
        is_shared = any(key.startswith("value_heads.") for key in saved[_ACTOR])
        networks = [saved[_ACTOR]] if is_shared else [saved[_ACTOR], saved.get(_CRITIC, {})]

        def translated(states: Sequence[Arrays]) -> Arrays:
            actor = translate(states[0], body)
            if is_shared:
                critic = {name: x for name, x in actor.items() if name.startswith("heads/")}
            else:
                critic = (team_critic if is_poca else translate)(states[1], body)
            return _prefixed("policy/", actor) | _prefixed(prefix, critic)

        self._load_critics([prefix], streams, lambda: translated(networks))
        optimizer = saved.get(_POCA_ADAM if is_poca else _VALUE_ADAM)
        return self._load_adam("optimizer", optimizer, networks, translated)

    def _load_sac(self, streams: list[str], statistics: Mapping[str, float]) -> bool:
        saved, body = self._saved, self._policy.body

        def with_targets() -> Arrays:  # Theirs follows a V network, which we do without.
            twins = q_networks(saved[_Q], body)
            return twins | _prefixed("target_", twins)

        self._load_critics(["q1/", "q2/", "target_q1/", "target_q2/"], streams, with_targets)
        self._load_temperatures(statistics)
        self.missed.append("the replay")
        return self._load_adam(
            "actor_optimizer",
            saved.get("Optimizer:policy_optimizer"),
            [saved[_ACTOR]],
            lambda states: _prefixed("policy/", translate(states[0], body)),
        ) & self._load_adam(
            "q_optimizer",
            saved.get(_VALUE_ADAM),
            [saved[_Q], saved.get("Optimizer:value_network", {})],
            lambda states: q_networks(states[0], body),
        )

    def _load_critics(
        self, critics: list[str], streams: list[str], read: Callable[[], Arrays]
    ) -> None:
        """A head is of use only on the body that it was trained on."""

        def body_of(named: Mapping[str, Any]) -> set[str]:
            inside = (name for name in named if name.startswith(tuple(critics)))
            return {x for x in inside if x.split("/")[1] not in ("heads", "preprocessor")}

        values: Arrays = {}
        with contextlib.suppress(*_MALFORMED):
            values = read()
        ours = body_of(self._variables)
        fits = bool(values) and body_of(values) == ours and self._assign(ours, values)
        self._note("the critic", fits)
        for stream in streams if fits else ():
            if not self._assign(self._under(*(f"{x}heads/{stream}/" for x in critics)), values):
                self.missed.append(f"the value head for {stream}")

    def _load_adam(
        self, name: str, optimizer: Any, networks: Sequence[Arrays], translated: Translation
    ) -> bool:
        with contextlib.suppress(*_MALFORMED):
            if adam := read_adam(optimizer, networks):
                slots = {f"{name}/steps": np.array(adam.steps)} | {
                    f"{name}/{key}/{moment}": value
                    for moment, states in adam.moments.items()
                    for key, value in with_branches_joined(translated(states)).items()
                }
                # By our own names, so that a moment which was not translated counts as missed.
                wanted = {f"{name}/{key}/{x}" for key in self._carried for x in adam.moments}
                return self._assign({f"{name}/steps"} | (wanted & self._variables.keys()), slots)
        return False

    def _load_temperatures(self, statistics: Mapping[str, float]) -> None:
        """ML-Agents does not save them, but it charts them."""
        actions, variable = self._policy.spec.actions, self._variables["log_temperatures"]
        continuous, discrete = (statistics.get(tag, 0.0) for tag in _TEMPERATURE_TAGS)
        charted = [continuous if actions.continuous_size else 1.0]
        charted += [discrete] * len(actions.branches)
        if is_known := min(charted) > 0:
            variable.assign([math.log(temperature) for temperature in charted])
        self._note("the entropy coefficients", is_known)

    def _load_reward_model(self, name: str, network: NetworkSettings) -> None:
        prefix, values = f"rewards/{name}/", {}
        with contextlib.suppress(*_MALFORMED):
            body = Body(self._policy.spec.sensors, network, seed=0)
            values = _prefixed(prefix, reward_model(name, self._saved, body))
        ours = self._under(f"{prefix}model/", f"{prefix}preprocessor/")
        fits = values.keys() == ours and self._assign(ours, values)
        self._note(f"the {name} model", fits)
        if fits:
            self.missed.append(f"the {name} model's optimizer")

    def _under(self, *prefixes: str) -> set[str]:
        return {name for name in self._variables if name.startswith(prefixes)}

    def _assign(self, names: set[str], values: Arrays) -> bool:
        """All of these variables, or none."""
        variables = {name: self._variables[name] for name in names}
        for name, variable in variables.items():
            value = values.get(name)
            if value is None or value.shape != variable.shape or not np.isfinite(value).all():
                return False
        for name, variable in variables.items():
            variable.assign(values[name].astype(variable.dtype.as_numpy_dtype))
        self._carried |= names
        return True

    def _note(self, part: str, is_taken: bool) -> None:
        (self.taken if is_taken else self.missed).append(part)


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}
