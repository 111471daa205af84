"""The function that a program gives to `kerasrl.train`."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from kerasrl.errors import ConfigError
from kerasrl.plugins import user_code
from kerasrl.reporting.summaries import Summary
from kerasrl.training.stopping import StopRequest

if TYPE_CHECKING:
    from kerasrl.inference.trained_policy import TrainedPolicy
    from kerasrl.models.networks import KerasNetworks
    from kerasrl.training.trainer import Trainer

Callback = Callable[[Summary], object] | Callable[[Summary, "TrainedPolicy"], object]


class CallbackWriter:
    """Gives it each summary, and the behavior's policy if it needs a second argument.

    Nothing learns while a summary is written, so the policy is the trainer's own, not a copy.
    """

    def __init__(self, callback: Callback, stop: StopRequest) -> None:
        self._callback: Callable[..., object] = callback
        self._stop = stop
        self._wants_policy = _needs_two_arguments(callback)
        self._networks: dict[str, KerasNetworks] = {}

    def expect_summary(self, trainer: "Trainer") -> None:
        if not self._wants_policy:
            return
        from kerasrl.models.networks import KerasNetworks

        if trainer.name not in self._networks:
            networks = KerasNetworks(trainer.policy, trainer.settings, trainer.variables)
            self._networks[trainer.name] = networks

    def write(self, summary: Summary) -> None:
        more = [self._policy(summary.behavior)] if self._wants_policy else []
        with user_code("The callback", may_exit=True):
            answer = self._callback(summary, *more)
        # A lambda returns whatever its one call does, such as the count of characters written.
        if answer is True or answer is np.True_:
            self._stop.set()

    def close(self) -> None:
        """A function has nothing to close."""

    def _policy(self, behavior: str) -> "TrainedPolicy":
        from kerasrl.inference.trained_policy import TrainedPolicy

        networks = self._networks[behavior]
        return TrainedPolicy(networks, lambda: networks)


def _needs_two_arguments(function: Callback) -> bool:
    """A second one with a default, as in `lambda summary, run=run: …`, is the program's own."""
    if _takes(function, 1):
        return False
    if _takes(function, 2):
        return True
    raise ConfigError(
        f"callback is {function!r}. Give one function that takes (summary) or (summary, policy)."
    )


def _takes(function: Callback, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions tell no signature.
        pass
    return True
