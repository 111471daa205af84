"""One start of a game, played an exchange at a time from the caller's thread."""

import functools
import logging
import os
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import SupportsBytes

import attrs

from kerasrl.envs.protocol import Actions, EnvRecipe, Exchange
from kerasrl.errors import EnvError
from kerasrl.settings import Sampler
from kerasrl.settings.parameters import UNSEEDED
from kerasrl.spaces.specs import TeamKey
from kerasrl.unity.environment import UnityEnvironment
from kerasrl.unity.side_channels import SideChannel, as_seed

logger = logging.getLogger(__name__)


class GameLink:
    """The game ends with `close`, with the last reference to this, or with the program."""

    def __init__(self, recipe: EnvRecipe, channels: Sequence[SideChannel]) -> None:
        if _first_process() != os.getpid():
            raise EnvError(
                "This process was forked from one that had opened a Unity game, and gRPC would "
                "hang in it. Start it with 'spawn', as in AsyncVectorEnv(..., context='spawn')."
            )
        self._seed = recipe.seed
        self._relay = _Relay()
        self._environment = UnityEnvironment(recipe, channels)
        self.close = weakref.finalize(self, self._environment.close)
        # A script that has not set up logging would otherwise wait without a word.
        if not recipe.settings.env_path and not logger.isEnabledFor(logging.INFO):
            port = self._environment.port
            print(f"Listening on port {port}. Press Play in the Unity Editor.", file=sys.stderr)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        seeded = {
            name: attrs.evolve(sampler, seed=as_seed(self._seed + index))
            for index, (name, sampler) in enumerate(parameters.items())
            if sampler.seed == UNSEEDED
        }
        self._environment.set_parameters({**parameters, **seeded})

    def exchange(self, actions: Mapping[TeamKey, Actions] | None) -> Exchange:
        """Answers the last exchange, with a reset for None, and waits for the next."""
        if actions is None:
            self._environment.reset()
        else:
            self._relay.actions = actions
        self._environment.run(self._relay)
        return self._relay.exchange


@functools.cache
def _first_process() -> int:
    """A forked process inherits its parent's answer."""
    return os.getpid()


class _Relay:
    """A Controller that pauses the game at every exchange."""

    def __init__(self) -> None:
        self.exchange = Exchange({})
        self.actions: Mapping[TeamKey, Actions] = {}

    def observe(self, exchange: Exchange) -> bool:
        self.exchange = exchange
        return False

    def decide(self, exchange: Exchange) -> Mapping[TeamKey, Actions]:
        return self.actions


class ReplayingChannel:
    """A user's channel that outlives a start of the game, and tells the next how it was set up.

    Attributes:
        is_setting_up: While it holds, what is sent is kept for later starts.
    """

    def __init__(self, channel: SideChannel) -> None:
        self.channel_id, self.receive = channel.channel_id, channel.receive
        self.is_setting_up = True
        self._channel = channel
        self._setup: list[bytes] = []
        self._unsent: list[bytes] = []

    def rewind(self) -> None:
        self._unsent = self._setup.copy()

    def collect(self) -> bool:
        """Takes the channel's messages for the next reply, and returns whether there are any."""
        fresh = [bytes(message) for message in self._channel.outgoing()]
        if self.is_setting_up:
            self._setup += fresh
        self._unsent += fresh
        return bool(self._unsent)

    def outgoing(self) -> Iterable[bytes | SupportsBytes]:
        self.collect()
        messages, self._unsent = self._unsent, []
        return messages
