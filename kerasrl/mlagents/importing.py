"""Starts a behavior from the weights of a run that `mlagents-learn` 1.x wrote."""

import logging
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.checkpoints.checkpoint import with_branches_joined
from kerasrl.errors import ConfigError
from kerasrl.files import safe_name
from kerasrl.mlagents.names import Arrays, translate
from kerasrl.mlagents.scenes import match_trained_scene, trained_actions
from kerasrl.mlagents.torch_files import read_torch_file
from kerasrl.networks.body import Body
from kerasrl.networks.growth.copying import grow
from kerasrl.networks.growth.origins import SceneMatch
from kerasrl.networks.head_conversion import convert_gaussian_head
from kerasrl.networks.policy import Policy, action_limit
from kerasrl.settings import BehaviorSettings, NetworkSettings
from kerasrl.spaces.specs import ActionSpec

logger = logging.getLogger(__name__)

_ACTOR = "Policy"
_CRITIC = "Optimizer:critic"
_NORMALIZERS = "policy/preprocessor/"
_DIFFERENCES_SHOWN = 8

Variables = Mapping[str, tf.Variable]


def find_mlagents_checkpoint(path: Path, behavior: str) -> Path | None:
    """The file that a run folder, a behavior's folder or a .pt path stands for, if there is one."""
    candidates = (path, path / safe_name(behavior) / "checkpoint.pt", path / "checkpoint.pt")
    return next((file for file in candidates if file.suffix == ".pt" and file.is_file()), None)


def import_mlagents(
    checkpoint: Path,
    variables: Variables,
    policy: Policy,
    settings: BehaviorSettings | None = None,
) -> SceneMatch:
    """Assigns the actor, the normalizers and, between PPO runs, the critic.

    Args:
        variables: The behavior's, by stable name, under the prefixes "policy" and "critic".
        settings: With them, the scene may have changed. An algorithm that always normalizes also
            takes PPO's head for a squashed one, and an actor that has no normalizers.

    Raises:
        ConfigError: The file is no such checkpoint, or its actor is another network than
            `policy`. Nothing has been assigned then.
    """
    saved = read_torch_file(checkpoint)
    if not isinstance(saved, dict) or _ACTOR not in saved:
        raise _not_a_checkpoint(checkpoint, "it holds no policy")
    actor = _translated(checkpoint, saved[_ACTOR], policy.body)
    match, body = SceneMatch.unchanged(policy.spec), policy.body
    if settings:
        match = match_trained_scene(checkpoint, actor, policy, settings.init_mapping) or match
    if match.has_changed:
        body = Body(match.old.sensors, attrs.evolve(policy.settings, encoders={}), seed=0)
        actor = _translated(checkpoint, saved[_ACTOR], body)
    critic = _translated(checkpoint, saved.get(_CRITIC, {}), body)
    shared_heads = _under("heads/", actor)
    values = _policy_values(actor)
    ours = _under("policy/", variables)
    if settings and settings.algorithm.always_normalizes:
        limit = action_limit(NetworkSettings(), squashed=False)
        values = convert_gaussian_head(values, match.old.actions, limit, policy, match.continuous)
        if not _under(_NORMALIZERS, values):
            ours = {name: x for name, x in ours.items() if not name.startswith(_NORMALIZERS)}
    if settings:
        values = _grown(values, ours, match, settings)
        critic = _grown(critic, variables, match, settings, prefix="critic/")
    differences = _setting_differences(policy) + _differences(values, ours)
    differences += _branch_differences(actor, match.old.actions)
    if differences:
        raise _misfit(checkpoint, differences)

    critic_values = _critic_values(critic, shared_heads, variables)
    _assign(checkpoint, values | critic_values, variables)

    taken = ["the actor"]
    taken += ["the normalizers"] if _under(_NORMALIZERS, values) else []
    taken += ["the critic"] if critic_values else []
    logger.info(
        "Took %s from the ML-Agents checkpoint %s. Left behind: %s.",
        " and ".join(taken),
        checkpoint,
        ", ".join(_left_behind(saved, critic | shared_heads, critic_values)),
    )
    return match


def load_actor(
    checkpoint: Path, saved: Mapping[str, object], variables: Variables, policy: Policy
) -> list[str]:
    """Assigns the actor and its normalizers exactly, or else returns how `policy` differs.

    Args:
        saved: The content of `checkpoint`.
    """
    actor = _translated(checkpoint, saved.get(_ACTOR), policy.body)
    values = _policy_values(actor)
    differences = _setting_differences(policy) + _differences(values, _under("policy/", variables))
    differences += _branch_differences(actor, policy.spec.actions)
    if not differences:
        _assign(checkpoint, values, variables)
    return differences


def _policy_values(actor: Arrays) -> Arrays:
    named = {f"policy/{name}": x for name, x in actor.items() if not name.startswith("heads/")}
    return with_branches_joined(named)


def _assign(checkpoint: Path, values: Arrays, variables: Variables) -> None:
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise ConfigError(
                f"{checkpoint}: {name} holds NaN or infinity, so that run had diverged. "
                "Start from one of its earlier .pt files."
            )
    for name, value in values.items():
        variables[name].assign(value.astype(variables[name].dtype.as_numpy_dtype))


def _grown(
    values: Arrays, ours: Variables, match: SceneMatch, settings: BehaviorSettings, prefix: str = ""
) -> Arrays:
    """`prefix` is what the names of `values` lack."""
    theirs = attrs.evolve(settings.network_settings, encoders={})
    trained = attrs.evolve(settings, network_settings=theirs)
    named = {prefix + name: value for name, value in values.items()}
    growth = settings.algorithm.state.growth
    named = grow(
        named, _under(prefix, ours), match, trained=trained, settings=settings, growth=growth
    )
    return {name.removeprefix(prefix): value for name, value in named.items()}


def _translated(checkpoint: Path, state: object, body: Body) -> Arrays:
    if not isinstance(state, dict) or not all(
        isinstance(key, str) and isinstance(value, np.ndarray) for key, value in state.items()
    ):
        raise _not_a_checkpoint(checkpoint, "a network in it is no dictionary of tensors")
    try:
        return translate(state, body)
    except (KeyError, ValueError) as error:
        raise _not_a_checkpoint(checkpoint, f"a layer in it is incomplete ({error})") from None


def _critic_values(critic: Arrays, shared_heads: Arrays, variables: Variables) -> Arrays:
    """PPO's critic, if ours is one too. A head is of use only on the body it was trained on."""
    ours = _under("critic/", variables)
    our_body = {name: ours[name] for name in ours if not name.startswith("critic/heads/")}
    body = {f"critic/{name}": value for name, value in _under("body/", critic).items()}
    if not our_body:
        body, heads = {}, shared_heads
    elif body and not _differences(body, our_body):
        heads = _under("heads/", critic)
    else:
        return {}
    return body | {
        f"critic/{name}": value
        for name, value in heads.items()
        if f"critic/{name}" in ours and ours[f"critic/{name}"].shape == value.shape
    }


def _left_behind(saved: Mapping[object, object], critic: Arrays, taken: Arrays) -> list[str]:
    left = ["the step count", "the optimizers' state"]
    if taken:
        unused = {name.split("/")[1] for name in _under("heads/", critic)}
        unused -= {name.split("/")[2] for name in _under("critic/heads/", taken)}
        left += [f"the value head for {stream}" for stream in sorted(unused)]
    else:
        left.append("the critic")
    # Reward signals are saved as "Module:Curiosity" and the like.
    modules = [key for key in map(str, saved) if key.startswith("Module:")]
    return left + [f"the {key.removeprefix('Module:')} network" for key in modules]


def _setting_differences(policy: Policy) -> list[str]:
    """Those that no shape betrays."""
    settings, differences = policy.settings, []
    if settings.activation != "swish":
        differences.append(f"activation is swish there and {settings.activation} here")
    if settings.unscaled_actions and policy.spec.actions.continuous_size and not policy.squashed:
        differences.append("unscaled_actions is false there and true here")
    return differences


def _branch_differences(actor: Arrays, actions: ActionSpec) -> list[str]:
    """Shapes tell only their sum."""
    there, here = list(trained_actions(actor).branches), list(actions.branches)
    return [f"the discrete branches are {there} there and {here} here"] if there != here else []


def _differences(theirs: Arrays, ours: Variables) -> list[str]:
    differences = []
    for name in {**ours, **theirs}:
        there = list(theirs[name].shape) if name in theirs else "absent"
        here = list(ours[name].shape) if name in ours else "absent"
        if there != here:
            differences.append(f"{name} is {there} there and {here} here")
    return differences


def _under(prefix: str, named: Mapping[str, tf.Variable | np.ndarray]) -> dict[str, tf.Variable]:
    return {name: value for name, value in named.items() if name.startswith(prefix)}


def _misfit(checkpoint: Path, differences: list[str]) -> ConfigError:
    lines = differences[:_DIFFERENCES_SHOWN]
    if len(differences) > len(lines):
        lines.append(f"and {len(differences) - len(lines)} more")
    listing = "".join(f"  {line}\n" for line in lines)
    return ConfigError(
        f"The actor in {checkpoint} is another network than this run's:\n{listing}"
        "Use the trainer_type and network_settings in that run's configuration.yaml. If the "
        "sensors have changed, keep that run's .onnx file beside it, which tells the old ones."
    )


def _not_a_checkpoint(checkpoint: Path, reason: str) -> ConfigError:
    return ConfigError(
        f"{checkpoint} is not a checkpoint of mlagents-learn 1.x: {reason}. "
        "Give the run's folder, or a behavior's checkpoint.pt."
    )
