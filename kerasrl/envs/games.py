"""PettingZoo's two interfaces, parallel and turn-based, as one stream of agents' steps."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from kerasrl.envs.resets import single_reward, step_error, unpack_reset
from kerasrl.errors import EnvError

_STEP_PARTS = ("observations", "rewards", "terminations", "truncations", "infos")


class AgentStep(NamedTuple):
    """One agent's step, after which it waits for an action, or its episode is over.

    An agent that ends before its first turn needs no observation.
    """

    agent: Hashable
    observation: Any
    reward: float
    info: Mapping[str, Any]
    has_ended: bool = False
    is_truncated: bool = False


class Game(Protocol):
    """A game that yields steps, and is over when none of them waits for an action.

    Use each step before asking for the next: the game may reuse the arrays in it.
    """

    def reset(self, arguments: Mapping[str, Any]) -> Iterator[AgentStep]: ...

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]: ...


def as_game(environment: Any) -> Game:
    is_turn_based = hasattr(environment, "agent_iter")
    return TurnBasedGame(environment) if is_turn_based else ParallelGame(environment)


class ScoredGame:
    """Adds up each agent's rewards, and hands them by name to `on_end` when a game is over."""

    def __init__(self, game: Game, on_end: Callable[[dict[str, float]], None]) -> None:
        self._game = game
        self._on_end = on_end
        self._returns: dict[str, float] = {}

    def reset(self, arguments: Mapping[str, Any]) -> Iterator[AgentStep]:
        self._returns = {}
        return self._scored(self._game.reset(arguments))

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        return self._scored(self._game.step(actions))

    def _scored(self, steps: Iterator[AgentStep]) -> Iterator[AgentStep]:
        goes_on = False
        for step in steps:
            name = str(step.agent)
            self._returns[name] = self._returns.get(name, 0.0) + step.reward
            goes_on |= not step.has_ended
            yield step
        if not goes_on:
            self._on_end(self._returns)


class ParallelGame:
    """A `ParallelEnv` as a Game."""

    def __init__(self, environment: Any) -> None:
        self._environment = environment
        self._latest: dict[Hashable, Any] = {}
        self._met: set[Hashable] = set()  # since the reset

    def reset(self, arguments: Mapping[str, Any]) -> Iterator[AgentStep]:
        observations, infos = unpack_reset(self._environment.reset(**arguments))
        self._latest, self._met = {}, set()
        if not hasattr(self._environment, "agents") or not isinstance(observations, Mapping):
            raise EnvError(
                "A parallel game's reset must list those who play in self.agents, and return a "
                "dict with the observation of each."
            )
        for agent in self._environment.agents:
            yield self._waiting(agent, observations, 0.0, infos)

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        observations, rewards, terminated, truncated, infos = _by_agent(
            self._environment.step(dict(actions)), actions
        )
        staying = dict.fromkeys(
            agent
            for agent in self._environment.agents
            if not (terminated.get(agent) or truncated.get(agent))
        )
        # Some games flag every possible agent, so only pay shows that one came and went.
        fallen_on_arrival = [
            agent
            for agent, reward in rewards.items()
            if agent not in self._met
            and (terminated.get(agent) or truncated.get(agent))
            and single_reward(reward)
        ]
        self._met.update(fallen_on_arrival)
        for agent in (*actions, *fallen_on_arrival):
            if agent not in staying:
                # An agent that just vanishes has no final observation but its latest.
                observation = observations.get(agent, self._latest.pop(agent, None))
                reward = single_reward(rewards.get(agent, 0.0))
                is_truncated = bool(truncated.get(agent) and not terminated.get(agent))
                yield AgentStep(
                    agent, observation, reward, infos.get(agent) or {}, True, is_truncated
                )
        for agent in staying:
            # Some games go on listing their dead, but give them no observation.
            if agent in actions or agent in observations:
                reward = single_reward(rewards.get(agent, 0.0))
                yield self._waiting(agent, observations, reward, infos)

    def _waiting(
        self, agent: Hashable, observations: Mapping, reward: float, infos: Mapping
    ) -> AgentStep:
        if agent not in observations:
            raise EnvError(
                f"The environment lists {agent!r} among its agents but gave it no observation. "
                "Return one for every agent that is still playing."
            )
        self._latest[agent] = observations[agent]
        self._met.add(agent)
        return AgentStep(agent, observations[agent], reward, infos.get(agent) or {})


def _by_agent(result: Any, agents: Iterable[Hashable]) -> Sequence[Mapping[Hashable, Any]]:
    """Returns a parallel step's five dicts. One flag stands for all agents, and None for {}."""
    if not isinstance(result, tuple | list) or len(result) != len(_STEP_PARTS):
        raise step_error(result)
    parts: list[Mapping[Hashable, Any]] = []
    for name, part in zip(_STEP_PARTS, result, strict=True):
        if name in ("terminations", "truncations") and isinstance(part, bool | np.bool_):
            parts.append(dict.fromkeys(agents, part))
        elif isinstance(part, Mapping) or (part is None and name != "rewards"):
            parts.append(part or {})
        else:
            raise EnvError(
                f"The game's step returned a {type(part).__name__} for the {name}. Return a dict "
                "with a value for each agent."
            )
    return parts


class TurnBasedGame:
    """An `AECEnv` as a Game. An agent's step lasts from one of its turns to the next."""

    def __init__(self, environment: Any) -> None:
        self._environment = environment
        # The observation of each agent that is in the game: None before its first turn.
        self._latest: dict[Hashable, Any] = {}
        self._retired: set[Hashable] = set()  # Some games go on listing their dead.

    def reset(self, arguments: Mapping[str, Any]) -> Iterator[AgentStep]:
        self._environment.reset(**arguments)
        self._latest, self._retired = {}, set()
        yield from self._until_next_turn()

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        (action,) = actions.values()
        self._environment.step(action)
        yield from self._vanished()
        yield from self._until_next_turn()

    def _vanished(self) -> Iterator[AgentStep]:
        """Ends the agents that the game dropped from its list without a last turn."""
        game = self._environment
        for agent in [agent for agent in self._latest if agent not in game.agents]:
            reward = single_reward(game._cumulative_rewards.get(agent, 0.0))
            is_truncated = bool(game.truncations.get(agent) and not game.terminations.get(agent))
            yield AgentStep(agent, self._latest.pop(agent), reward, {}, True, is_truncated)

    def _until_next_turn(self) -> Iterator[AgentStep]:
        for agent in self._environment.agents:
            if agent not in self._retired:
                self._latest.setdefault(agent, None)
        selected = set()
        while self._environment.agents:
            agent = self._environment.agent_selection
            observation, reward, terminated, truncated, info = self._environment.last()
            if not (terminated or truncated):
                self._latest[agent] = observation
                self._retired.discard(agent)
                yield AgentStep(agent, observation, single_reward(reward), info or {})
                return
            if agent in selected:
                raise EnvError(
                    f"The environment keeps selecting {agent!r}, whose episode is over. Its "
                    "step() must call _was_dead_step(action) for such an agent."
                )
            selected.add(agent)
            if agent not in self._retired:
                self._retired.add(agent)
                self._latest.pop(agent, None)
                yield AgentStep(
                    agent, observation, single_reward(reward), info or {}, True, not terminated
                )
            self._environment.step(None)
            self._retired.intersection_update(self._environment.agents)
