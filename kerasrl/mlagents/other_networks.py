"""Translates what ML-Agents trains besides the actor and PPO's critic, as `names.py` does those."""

import re
from collections.abc import Mapping

import numpy as np

from kerasrl.mlagents.names import Arrays, translate
from kerasrl.networks.body import Body

_TEAM_CRITIC_LAYERS = {
    "network_body.obs_encoder.self_ent_encoder.seq_layers.0": "observation",
    "network_body.obs_action_encoder.self_ent_encoder.seq_layers.0": "observation_action",
    "network_body.self_attn.fc_q": "attention/query",
    "network_body.self_attn.fc_k": "attention/key",
    "network_body.self_attn.fc_v": "attention/value",
    "network_body.self_attn.fc_out": "attention/mix",
}
_CURIOSITY_LAYERS = {
    "inverse_model_action_encoding.0.seq_layers.0": "model/inverse_0",
    "forward_model_next_state_prediction.0.seq_layers.0": "model/forward_0",
    "forward_model_next_state_prediction.1": "model/forward_1",
}
_GAIL_LAYERS = {"_z_mu_layer": "model/code", "_estimator.0": "model/verdict"}
_GAIL_VARIABLES = {"_z_sigma": "model/code_std", "_beta": "model/beta"}


def team_critic(state: Arrays, body: Body) -> Arrays:
    """MA-POCA's. Its sensors, memory and heads are named as an actor's are."""
    hidden = {
        found[0]: f"dense_{int(found[1]) // 2}"
        for key in state
        if (found := re.match(r"network_body\.linear_encoder\.seq_layers\.(\d{1,4})", key))
    }
    common = translate(state, body).items()
    return (
        {name.removeprefix("body/"): x for name, x in common if "/" in name}
        | _dense_layers(state, _TEAM_CRITIC_LAYERS | hidden)
        | {"largest_group": state["network_body._current_max_agents"]}
    )


def q_networks(state: Arrays, body: Body) -> Arrays:
    """SAC's twins, under "q1/" and "q2/"."""
    return {
        f"{twin}/{name}": value
        for twin in ("q1", "q2")
        for name, value in translate(_inside(f"{twin}_network.", state), body).items()
    }


def reward_model(signal: str, saved: Mapping[str, Arrays], body: Body) -> Arrays:
    """A signal's model and preprocessor, from a whole checkpoint.

    Raises:
        KeyError: The checkpoint has no such model.
    """
    if signal == "rnd":
        predictor = _encoder(saved["Module:RND-pred"], "_encoder.", "predictor", body)
        return predictor | _encoder(saved["Module:RND-target"], "_encoder.", "target", body)
    if signal == "gail":
        state = saved["Module:GAIL"]
        return (
            _encoder(state, "encoder.", "body", body)
            | _dense_layers(state, _GAIL_LAYERS)
            | {ours: state[key] for key, ours in _GAIL_VARIABLES.items() if key in state}
        )
    if signal != "curiosity":
        raise KeyError(signal)
    state = saved["Module:Curiosity"]
    # One layer of ours guesses both kinds of action.
    kinds = [_inside(f"{kind}_action_prediction.", state) for kind in ("continuous", "discrete")]
    return (
        _encoder(state, "_state_encoder.", "features", body)
        | _dense_layers(state, _CURIOSITY_LAYERS)
        | {
            "model/inverse_1/kernel": np.concatenate([x["weight"] for x in kinds if x]).T,
            "model/inverse_1/bias": np.concatenate([x["bias"] for x in kinds if x]),
            "model/has_learned": np.ones(()),
        }
    )


def _encoder(state: Arrays, theirs: str, ours: str, body: Body) -> Arrays:
    as_actor = {f"network_body.{key}": x for key, x in _inside(theirs, state).items()}
    translated = translate(as_actor, body).items()
    return {re.sub("^body/", f"model/{ours}/", name): value for name, value in translated}


def _dense_layers(state: Arrays, names: Mapping[str, str]) -> Arrays:
    layers: dict[str, np.ndarray] = {}
    for theirs, ours in names.items():
        if layer := _inside(f"{theirs}.", state):
            layers |= {f"{ours}/kernel": layer["weight"].T, f"{ours}/bias": layer["bias"]}
    return layers


def _inside(prefix: str, state: Arrays) -> Arrays:
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
