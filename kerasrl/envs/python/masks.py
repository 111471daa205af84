"""Finds an environment's action mask: in its observation, in its info, or from a method."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from kerasrl.envs.python.layers import layers

_METHODS = ("action_masks", "action_mask")  # The first is sb3-contrib's.


def mask_method(environment: Any) -> Callable[[], Any] | None:
    """A Gymnasium environment's. One that needs an argument, as Taxi's does, is its own affair."""
    method = _find(environment)
    return method if method and _can_take(method) else None


def agent_mask_method(environment: Any) -> Callable[[Hashable], Any] | None:
    """A PettingZoo game's. It may take the agent, or return a dict by agent."""
    method = _find(environment)
    if method is None or _can_take(method, "agent"):
        return method
    if not _can_take(method):
        return None

    def mask_of(agent: Hashable) -> Any:
        masks = method()
        return masks[agent] if isinstance(masks, Mapping) and agent in masks else masks

    return mask_of


def _find(environment: Any) -> Callable[..., Any] | None:
    """The outermost, since a wrapper that changes the actions must change the mask too."""
    for layer in layers(environment):
        for name in _METHODS:
            # A property may not work before the first reset.
            if not isinstance(getattr(type(layer), name, None), property):
                method: object = getattr(layer, name, None)
                if callable(method):
                    return method
    return None


def _can_take(method: Callable[..., Any], *arguments: object) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True
