"""A game as a Gymnasium environment: a vector of its agents, or its only agent."""

from collections.abc import Collection
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from kerasrl.errors import EnvError
from kerasrl.unity.views.stepping import GameAccess, SteppedGame
from kerasrl.unity.views.translation import AgentAction, AgentRecord, Slot, Slots

_Info = dict[str, Any]


class UnityVectorEnv(GameAccess, VectorEnv[Any, Any, np.ndarray]):
    """A Unity game as a `VectorEnv`, made by `kerasrl.unity.vector_env`.

    Unity begins an agent's next episode at once, and does not wait for one agent while the others
    play. So a copy can only be reset in the step that ends it.
    """

    def __init__(self, game: SteppedGame) -> None:
        self._game, self._slots = game, Slots()
        self._first_team = game.first_records[0].team
        self._translator = game.translators[self._first_team]
        self._require_one_behavior(game.first_records)
        self._waiting = self._slots.take(game.first_records)  # in the order of the copies
        self.num_envs = len(self._waiting)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = self._translator.observation_space()
        self.single_action_space = self._translator.action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, _Info]:
        if "reset_mask" in (options or {}):
            raise EnvError("Unity resets all of its agents or none. Leave out reset_mask.")
        if not isinstance(seed, int | None):
            raise EnvError(f"A Unity game has one seed, and got {seed!r}. Give a single int.")
        super().reset(seed=seed)
        with self._game.moving():
            self._place(self._game.reset(seed, options), vacated=self._waiting.keys())
        return self._observations(), self._infos({})

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, _Info]:
        self._game.require_episode()
        slots = {record.agent_id: slot for slot, record in self._waiting.items()}
        chosen = self._read_actions(actions)
        with self._game.moving():
            records = self._game.step(chosen)
            # Episodes also end between decisions.
            while all(record.has_ended for record in records):
                records += self._game.play_on()
            ends = {slots[record.agent_id]: record for record in records if record.has_ended}
            self._place([record for record in records if not record.has_ended], vacated=ends.keys())
        outcomes = (self._waiting | ends).values()
        return (
            self._observations(),
            np.array([record.reward for record in outcomes]),
            np.array([record.terminated for record in outcomes]),
            np.array([record.truncated for record in outcomes]),
            self._infos(ends),
        )

    def close_extras(self, **_: Any) -> None:
        self._game.close()

    def _read_actions(self, actions: Any) -> dict[int, AgentAction]:
        try:
            pairs = list(
                zip(iterate(self.action_space, actions), self._waiting.values(), strict=True)
            )
        except (LookupError, TypeError, ValueError):
            raise EnvError(
                f"The actions {actions!r} cannot be played. Give one for each of the "
                f"{self.num_envs} agents, as in {self.action_space}."
            ) from None
        return {last.agent_id: self._translator.read_action(action, last) for action, last in pairs}

    def _place(self, records: list[AgentRecord], *, vacated: Collection[Slot]) -> None:
        """Keeps each playing agent in its copy, and gives new episodes the `vacated` ones."""
        self._require_one_behavior(records)
        if len(records) != self.num_envs:
            self._refuse(
                f"{len(records)} of its agents asked for a decision where {self.num_envs} did "
                "before, so they come and go, or decide at different times"
            )
        staying = {
            last.agent_id: slot for slot, last in self._waiting.items() if slot not in vacated
        }
        self._slots.free_all_but(staying.values())
        placed = self._slots.take(record for record in records if record.agent_id not in staying)
        placed |= {
            staying[record.agent_id]: record for record in records if record.agent_id in staying
        }
        if placed.keys() != self._waiting.keys():
            self._refuse("its agents take turns, or the sizes of its teams change")
        self._waiting = {slot: placed[slot] for slot in self._waiting}

    def _observations(self) -> Any:
        space = self.single_observation_space
        rows = [self._translator.observation(record) for record in self._waiting.values()]
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, rows, batch)

    def _infos(self, ends: dict[Slot, AgentRecord]) -> _Info:
        infos: _Info = {}
        for index, (slot, record) in enumerate(self._waiting.items()):
            info = self._translator.info(record, flat_mask=True)
            if end := ends.get(slot):
                info["final_obs"] = self._translator.observation(end)
                info["final_info"] = self._translator.info(end, flat_mask=True)
            infos = self._add_info(infos, info, index)
        return infos

    def _require_one_behavior(self, records: list[AgentRecord]) -> None:
        first = self._first_team
        for team in {record.team for record in records} - {first}:
            if team.behavior != first.behavior:
                self._refuse(f"it has the behaviors {first.behavior!r} and {team.behavior!r}")
            if self._game.translators[team].spec != self._translator.spec:
                self._refuse(f"its teams {first.team} and {team.team} differ in their spaces")

    def _refuse(self, reason: str) -> NoReturn:
        raise EnvError(
            f"The game is no vector environment: {reason}. vector_env needs a fixed number of "
            "agents of one behavior that all decide together. Use kerasrl.unity.parallel_env."
        )


class UnityGymEnv(GameAccess, gymnasium.Env[Any, Any]):
    """A Unity game with one agent as a `gymnasium.Env`, made by `kerasrl.unity.gym_env`."""

    def __init__(self, game: SteppedGame) -> None:
        self._game = game
        self._last = game.first_records[0]
        self._behavior = self._last.team.behavior
        self._require_one(game.first_records)
        self._translator = game.translators[self._last.team]
        self.observation_space = self._translator.observation_space()
        self.action_space = self._translator.action_space()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        with self._game.moving():
            records = self._game.reset(seed, options)
            self._require_one(records)
            self._last = record = records[0]
        return self._translator.observation(record), self._translator.info(record)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._game.require_episode()
        chosen = self._translator.read_action(action, self._last)
        with self._game.moving():
            records = self._game.step({self._last.agent_id: chosen})
            while not records:
                records = self._game.play_on()
            record = records[0]
            if record.has_ended:  # Whoever follows it belongs to the next episode.
                self._game.end_episode()
            else:
                self._require_one([self._last, *records])
            self._last = record
        observation, info = self._translator.observation(record), self._translator.info(record)
        return observation, record.reward, record.terminated, record.truncated, info

    def close(self) -> None:
        self._game.close()

    def _require_one(self, records: list[AgentRecord]) -> None:
        count = len({record.agent_id for record in records})
        behaviors = sorted({self._behavior, *(record.team.behavior for record in records)})
        if count > 1 or len(behaviors) > 1:
            raise EnvError(
                f"gym_env plays one agent, and the game has {max(count, len(behaviors))}, of "
                f"{' and '.join(behaviors)}. Use kerasrl.unity.vector_env for copies of one "
                "agent, or kerasrl.unity.parallel_env for any game."
            )
