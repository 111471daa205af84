"""Reads `trainer_type`, which decides the class of `hyperparameters` and some defaults.

Learners are built on settings, so settings cannot import them. `kerasrl/__init__.py` hands their
registry in, before any other code runs.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from kerasrl.settings.values import to_choice, to_text

if TYPE_CHECKING:
    from kerasrl.learners.algorithm import Algorithm


class Registry(Protocol):
    """What settings need of `kerasrl.learners.registry`."""

    @property
    def BUILT_IN_ALGORITHMS(self) -> Mapping[str, "Algorithm"]: ...

    def find_algorithm(self, name: str) -> "Algorithm": ...


_registry: Registry


def use_registry(registry: Registry) -> None:
    """Sets where learners are looked up."""
    global _registry
    _registry = registry


def built_in_algorithms() -> Mapping[str, "Algorithm"]:
    """Returns the learners that have a plain name."""
    return _registry.BUILT_IN_ALGORITHMS


def algorithm_of(trainer_type: Any) -> "Algorithm":
    """Returns the learner for a `trainer_type` as written. A plug-in's module is imported."""
    return _registry.find_algorithm(to_trainer_type(trainer_type))


def to_trainer_type(value: Any) -> str:
    """A built-in name, or `module:Name`. `offline_bc` is the old name of `bc`."""
    if isinstance(value, str) and ":" in value:
        return to_text(value)
    if str(value).lower() == "offline_bc":
        return "bc"
    try:
        return str(to_choice(value, list(built_in_algorithms())))
    except ValueError as error:
        raise ValueError(f"{error} A learner of your own is written module:Name.") from None
