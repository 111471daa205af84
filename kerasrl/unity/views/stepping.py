"""Resets and steps a Unity game from the caller's thread, for all views."""

import contextlib
import functools
import logging
import os
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, SupportsBytes

import attrs
import numpy as np

from kerasrl.data.specs import TeamKey
from kerasrl.envs.protocol import Actions, EnvRecipe, Exchange
from kerasrl.errors import EnvError, KerasRLError
from kerasrl.settings import Sampler
from kerasrl.settings.parameters import UNSEEDED
from kerasrl.unity.environment import UnityEnvironment
from kerasrl.unity.side_channels import SideChannel, as_seed
from kerasrl.unity.views.options import (
    PARAMETERS_KEY,
    GameOptions,
    GamePath,
    ParameterValues,
    read_channels,
    read_parameters,
    read_recipe,
)
from kerasrl.unity.views.translation import AgentAction, AgentRecord, Translator, split_exchange

logger = logging.getLogger(__name__)

_MAX_OPENING_EXCHANGES = 100


class SteppedGame:
    """Starts the game and waits for its agents.

    It gives an end only for an agent that has been asked to decide, and no reward with an
    episode's first decision, since no action has earned those.

    Args:
        meets_everyone: Idle for a round of decisions at the start, to see agents that decide later.

    Attributes:
        first_records: A record of each agent that the game opened with.
        translators: For each team that has been seen.
        statistics: The values of Unity's StatsRecorder since the last `reset` or `step` began.
    """

    def __init__(self, path: GamePath, options: GameOptions, *, meets_everyone: bool) -> None:
        self._meets_everyone = meets_everyone
        self.translators: dict[TeamKey, Translator] = {}
        self.statistics: dict[str, list[float]] = {}
        self._recipe = read_recipe(path, options)
        self._parameters = read_parameters(options.get("environment_parameters") or {})
        channels = read_channels(options.get("side_channels") or ())
        self._channels = [ReplayingChannel(channel) for channel in channels]
        self._game: _PausingGame | None = None
        self._playing: dict[int, str] = {}  # each agent's behavior
        self._waiting: list[AgentRecord] = []
        self._needs_reset = True
        self._may_go_on = False  # An episode has ended, or none was played, since the last reset.
        self._is_untouched = True  # as it was started, so that its seed still holds
        self._is_closed = self._has_warned = False
        self._start(self._recipe.seed)

    def set_parameters(self, values: ParameterValues) -> None:
        parameters = self._parameters | read_parameters(values)
        if parameters != self._parameters:
            self._is_untouched = self._may_go_on = False
        self._parameters = parameters
        if self._game:
            self._game.set_parameters(parameters)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> list[AgentRecord]:
        """Returns the first agents that wait, each at the start of an episode.

        Unity begins an agent's next episode by itself, and after a RESET it plays one step with
        actions of zeros. So the game is reset only where going on would not do.
        """
        self._require_open()
        self.set_parameters((options or {}).get(PARAMETERS_KEY) or {})
        if self._game is None:
            # With the old seed, a game that has crashed would repeat itself.
            self._start(self._recipe.seed + 1 if seed is None else seed)
        elif seed is not None and not (self._is_untouched and as_seed(seed) == self._recipe.seed):
            self._reseed(seed)
        goes_on = self._can_go_on()
        self._is_untouched = self._needs_reset = False
        self.statistics = {}
        records = self._first_decisions() if goes_on else self._begin_episodes()
        self._may_go_on = False
        return records

    def step(self, actions: Mapping[int, AgentAction]) -> list[AgentRecord]:
        """Plays one exchange. `actions` are by agent id, and a waiting agent without one idles."""
        for channel in self._channels:
            channel.is_setting_up = False
        self.statistics = {}
        return self.play_on(actions)

    def play_on(self, actions: Mapping[int, AgentAction] | None = None) -> list[AgentRecord]:
        """Plays a further exchange of the same step."""
        by_team: dict[TeamKey, list[AgentAction]] = {}
        for record in self._waiting:
            action = (actions or {}).get(record.agent_id)
            by_team.setdefault(record.team, []).append(
                action or self.translators[record.team].idle_action(record)
            )
        return self._exchange(
            {
                team: Actions(*map(np.stack, zip(*rows, strict=True)))
                for team, rows in by_team.items()
            }
        )

    @contextlib.contextmanager
    def moving(self) -> Iterator[None]:
        """Encloses a view's reset or step, and requires a reset if that is cut short."""
        try:
            yield
        except BaseException:
            self.end_episode()
            self._may_go_on = False
            raise

    def require_episode(self) -> None:
        self._require_open()
        if self._needs_reset:
            raise EnvError("The Unity environment has no episode under way. Call reset() first.")

    def end_episode(self) -> None:
        """Refuses steps until the next reset."""
        self._needs_reset = True

    def close(self) -> None:
        self._is_closed = True
        self._stop()

    def _require_open(self) -> None:
        if self._is_closed:
            raise EnvError("The Unity environment is closed. Make a new one.")

    def _can_go_on(self) -> bool:
        """Whether no agent has moved in its episode, and nothing new is to reach the game first."""
        unmoved = {record.agent_id for record in self._waiting if record.is_first}
        if not self._may_go_on or self._playing.keys() - unmoved:
            return False
        return not any(channel.collect() for channel in self._channels)

    def _reseed(self, seed: int) -> None:
        """Starts the game again, since Unity takes a seed only as it connects."""
        if self._recipe.settings.env_path:
            self._stop()
            self._start(seed)
        elif not self._has_warned:
            self._has_warned = True
            logger.warning(
                "reset(seed=%d) cannot seed the Unity Editor, which takes a seed only when Play "
                "is pressed. Pass seed= when you make the environment, or use a build.",
                seed,
            )

    def _start(self, seed: int) -> None:
        self._recipe = attrs.evolve(self._recipe, seed=as_seed(seed))
        for channel in self._channels:
            channel.rewind()
        self._game = _PausingGame(self._recipe, self._channels)
        try:
            self._game.set_parameters(self._parameters)
            self.first_records = self._begin_episodes()
            if self._meets_everyone:
                self._meet_agents()
        except BaseException:
            self._stop()
            raise
        self._is_untouched, self._may_go_on = True, not self._meets_everyone

    def _stop(self) -> None:
        game, self._game, self._needs_reset = self._game, None, True
        if game:
            game.close()

    def _meet_agents(self) -> None:
        """Idles until an agent is asked again or ends, since Unity announces no agents."""
        first_records = {record.agent_id: record for record in self.first_records}
        for _ in range(_MAX_OPENING_EXCHANGES):
            records = self.play_on()
            if any(record.has_ended for record in records):
                break
            has_come_round = any(record.agent_id in first_records for record in records)
            first_records |= {record.agent_id: record for record in records}
            if has_come_round:
                break
        self.first_records = list(first_records.values())

    def _begin_episodes(self) -> list[AgentRecord]:
        self._playing = {}
        self._exchange(None)
        return self._first_decisions()

    def _first_decisions(self) -> list[AgentRecord]:
        while not self._waiting:
            self.play_on()
        return list(self._waiting)

    def _exchange(self, actions: Mapping[TeamKey, Actions] | None) -> list[AgentRecord]:
        assert self._game is not None
        try:
            records = self._read(self._game.exchange(actions))
        except KerasRLError:
            self._stop()
            raise
        self._waiting = [record for record in records if not record.has_ended]
        self._may_go_on |= len(self._waiting) < len(records)
        return records

    def _read(self, exchange: Exchange) -> list[AgentRecord]:
        for statistic in exchange.statistics:
            self.statistics.setdefault(statistic.tag, []).append(statistic.value)
        for team, table in exchange.records.items():
            if team not in self.translators:
                self.translators[team] = Translator(team.behavior, table.spec)
            if (known := self.translators[team].spec) != table.spec:
                raise EnvError(
                    f"{team.behavior} had {known.describe()}, and has {table.spec.describe()}, "
                    "or other sensors. Spaces cannot change, so make a new environment."
                )
        records = []
        for record in sorted(split_exchange(exchange), key=lambda record: not record.has_ended):
            behavior = self._playing.pop(record.agent_id, None)
            if behavior not in (None, record.team.behavior):
                raise EnvError(
                    f"An agent changed from the behavior {behavior!r} to {record.team.behavior!r} "
                    "within an episode, and its spaces cannot. Call EndEpisode before the change."
                )
            if not record.has_ended:
                self._playing[record.agent_id] = record.team.behavior
            if behavior is not None:
                records.append(record)
            elif not record.has_ended:
                records.append(record.unpaid()._replace(is_first=True))
        return records


class GameAccess:
    """What all three views offer beside their own interface."""

    _game: SteppedGame

    @property
    def statistics(self) -> dict[str, list[float]]:
        """What the game gave its StatsRecorder during the last `step` or `reset`, by key."""
        return self._game.statistics

    def set_parameters(self, parameters: ParameterValues) -> None:
        """Changes these environment parameters, from the next `step` or `reset` on."""
        self._game.set_parameters(parameters)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> Any:
        self.close()  # type: ignore[attr-defined]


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


class _PausingGame:
    """A game that pauses at each exchange, and ends with `close` or its last reference."""

    def __init__(self, recipe: EnvRecipe, channels: Sequence[SideChannel]) -> None:
        if _first_process() != os.getpid():
            raise EnvError(
                "This process was forked from one that had opened a Unity game, and gRPC would "
                "hang in it. Start it with 'spawn', as in AsyncVectorEnv(..., context='spawn')."
            )
        self._seed = recipe.seed
        self._pauser = _Pauser()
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
            self._pauser.actions = actions
        self._environment.run(self._pauser)
        return self._pauser.exchange


@functools.cache
def _first_process() -> int:
    """Returns the id of the first process that opened a game. A fork inherits the answer."""
    return os.getpid()


class _Pauser:
    """A Controller that pauses the game at every exchange."""

    def __init__(self) -> None:
        self.exchange = Exchange({})
        self.actions: Mapping[TeamKey, Actions] = {}

    def observe(self, exchange: Exchange) -> bool:
        self.exchange = exchange
        return False

    def decide(self, exchange: Exchange) -> Mapping[TeamKey, Actions]:
        return self.actions
