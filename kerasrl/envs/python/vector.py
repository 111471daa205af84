"""The copies in a Gymnasium vector environment as the agents of one team, stepped as one batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from kerasrl.envs.protocol import Actions, Exchange, Records, remarks
from kerasrl.envs.python.infos import InfoStatistics
from kerasrl.envs.python.resets import Resets
from kerasrl.envs.python.signatures import unpack_reset
from kerasrl.envs.python.vector_batches import read_numbers, write_actions
from kerasrl.envs.python.vector_infos import split_info
from kerasrl.envs.python.vector_views import FINAL_KEYS, View, ViewReader
from kerasrl.envs.python.wrapping import describe_source
from kerasrl.errors import EnvError
from kerasrl.settings import EnvSettings
from kerasrl.spaces.describing import describe_spaces
from kerasrl.spaces.specs import TeamKey

_NO_ENDS = np.zeros(0, bool)
_STALE_PARAMETERS = (
    "environment_parameters: this vector environment resets its copies itself, so it gets new "
    "values only at the start and after a lesson with require_reset. For new values in each "
    "episode, make it with the autoreset mode Disabled."
)
_CHANGED_BY_RESET = (
    "Resetting some copies of the vector environment changed what the others observe. If it "
    "resets them too, their steps lead across that reset. Make it obey options['reset_mask']."
)


class VectorAreas:
    """An agent's id is the number of its copy.

    The autoreset mode says where the two sides of a reset are found:

    | Mode      | An episode's final observation | The next one's first              |
    | next-step | The step's                     | The next step's                   |
    | same-step | The step's `info["final_obs"]` | The step's                        |
    | disabled  | The step's                     | That of a reset with `reset_mask` |

    In next-step mode, a copy that has ended sits out one exchange: the environment ignores its
    action in the step that resets it, so the policy is not asked for one.
    """

    def __init__(
        self, environment: VectorEnv, team: TeamKey, settings: EnvSettings, resets: Resets
    ) -> None:
        _require_description(environment)
        self._environment = environment
        self._team = team
        self._resets = resets
        self._mode = _autoreset_mode(environment)
        self._count = count = _count_copies(environment, settings)
        self._spec = describe_spaces(
            environment.single_observation_space,
            environment.single_action_space,
            image_order=settings.image_order,
            source=describe_source(environment, settings),
        )
        self._reader = ViewReader(environment, self._spec)
        self._infos = InfoStatistics(settings.info_keys) if settings.info_keys else None
        self._ids = self._waiting = np.arange(count, dtype=np.int64)
        # A copy that sits out repeats its last action, which is sure to be in the space.
        self._actions = Actions(
            np.zeros((count, self._spec.actions.continuous_size), np.float32),
            np.zeros((count, len(self._spec.actions.branches)), np.int64),
        )
        self._warned: set[str] = set()

    def start(self) -> Exchange:
        arguments = self._resets.arguments(0)  # The environment derives each copy's seed from it.
        if arguments["options"] and self._mode is not AutoresetMode.DISABLED:
            self._warn(_STALE_PARAMETERS)
        view = self._reader.read(*unpack_reset(self._environment.reset(**arguments)))
        self._waiting = self._ids
        if self._infos:
            self._infos.clear()
        return Exchange({self._team: self._records(view, np.zeros(self._count, np.float32))})

    def step(self, actions: Mapping[TeamKey, Actions]) -> Exchange:
        environment, count, acting = self._environment, self._count, self._waiting
        if len(acting) == count:
            self._actions = actions[self._team]
        elif len(acting):
            self._actions = Actions(*(part.copy() for part in self._actions))
            self._actions.continuous[acting], self._actions.discrete[acting] = actions[self._team]
        batch = write_actions(self._actions, self._spec.actions, environment.single_action_space)
        observations, rewards, terminated, truncated, info = environment.step(batch)
        info = info or {}

        view = self._reader.read(observations, info)
        rewards = read_numbers(rewards, np.float32, count, "rewards")
        terminated = read_numbers(terminated, bool, count, "terminations")
        is_over = terminated | read_numbers(truncated, bool, count, "truncations")
        if len(acting) < count:
            rewards[np.delete(self._ids, acting)] = 0  # A wrapper may pay for the step that resets.
        if self._infos:
            self._note_infos(self._infos, info, is_over)

        if np.count_nonzero(is_over):
            ended = acting[is_over[acting]]
            records = self._cross_reset(view, rewards, info, is_over, ended, ~terminated[ended])
        else:
            self._waiting = self._ids
            records = self._records(view, rewards)
        return Exchange({self._team: records}, self._infos.take() if self._infos else ())

    def _cross_reset(
        self,
        view: View,
        rewards: np.ndarray,
        info: Mapping[str, Any],
        is_over: np.ndarray,
        ended: np.ndarray,
        truncated: np.ndarray,
    ) -> Records:
        """The final steps of the `ended` copies, followed by the copies that wait."""
        if self._mode is AutoresetMode.SAME_STEP:
            finals = self._reader.read_finals(info, ended)
        else:
            _reject_final_observations(info, self._mode)
            finals = tuple([rows[ended] for rows in view.observations])
        if self._mode is AutoresetMode.NEXT_STEP:
            self._waiting = np.flatnonzero(~is_over)
        elif self._mode is AutoresetMode.DISABLED:
            view = self._reset_some(view, is_over)

        waiting = self._waiting
        ids = np.concatenate((ended, waiting))
        observations = [
            np.concatenate((final, rows.take(waiting, axis=0)))
            for final, rows in zip(finals, view.observations, strict=True)
        ]
        rewards = np.concatenate((rewards[ended], np.where(is_over, 0, rewards)[waiting]))
        masks = None if view.masks is None else view.masks[ids]
        if masks is not None:
            masks[: len(ended)] = True
        return Records(self._spec, len(ended), ids, tuple(observations), rewards, truncated, masks)

    def _records(self, view: View, rewards: np.ndarray) -> Records:
        return Records(self._spec, 0, self._ids, view.observations, rewards, _NO_ENDS, view.masks)

    def _reset_some(self, view: View, is_over: np.ndarray) -> View:
        """The other copies keep their masks, which the `info` of such a reset leaves out."""
        options = {**(self._resets.arguments(0)["options"] or {}), "reset_mask": is_over.copy()}
        fresh = self._reader.read(*unpack_reset(self._environment.reset(options=options)))
        for rows, first_rows in zip(view.observations, fresh.observations, strict=True):
            rows[is_over] = first_rows[is_over]
            if not np.array_equal(rows, first_rows, equal_nan=True):
                self._warn(_CHANGED_BY_RESET)
        if view.masks is None and fresh.masks is None:
            return view
        old, new = (True if masks is None else masks for masks in (view.masks, fresh.masks))
        return view._replace(masks=np.where(is_over[:, np.newaxis], new, old))

    def _note_infos(
        self, infos: InfoStatistics, info: Mapping[str, Any], is_over: np.ndarray
    ) -> None:
        """In same-step mode, a last step's own `info` lies within that of the reset."""
        each, ends = split_info(info, self._count), is_over.tolist()
        for row in self._waiting.tolist():
            infos.add(each[row] | (each[row].get("final_info") or {}), row, ends[row])

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            remarks.warning(message)


def _require_description(environment: VectorEnv) -> None:
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if getattr(environment, name, None) is None:
            raise EnvError(
                f"The vector environment has no {name}. Set self.{name} in its __init__. If "
                "SuperSuit made it from a PettingZoo game, give kerasrl that game instead."
            )


def _autoreset_mode(environment: VectorEnv) -> AutoresetMode:
    mode = environment.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise EnvError(
            f"The vector environment's metadata['autoreset_mode'] is {mode!r}. Make it a "
            "gymnasium.vector.AutoresetMode."
        ) from None


def _reject_final_observations(info: Mapping[str, Any], mode: AutoresetMode) -> None:
    """Taking a same-step environment for another kind would let each last step cross a reset."""
    if any(key in info for key in FINAL_KEYS):
        raise EnvError(
            "The vector environment puts final observations into its info, as in same-step "
            f"autoreset, but its mode is {mode.value}. Set its metadata['autoreset_mode'] to "
            "AutoresetMode.SAME_STEP."
        )


def _count_copies(environment: VectorEnv, settings: EnvSettings) -> int:
    count = int(environment.num_envs)
    if settings.num_areas not in (1, count):
        remarks.warning(
            "num_areas is %d, but the vector environment has %d copies, and those are played. "
            "With env_settings.vectorized, a factory's parameter num_envs is given num_areas.",
            settings.num_areas,
            count,
        )
    return count
