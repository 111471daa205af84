"""The copies in a Gymnasium vector environment as the agents of one team, stepped as one batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from kerasrl.data.specs import TeamKey
from kerasrl.envs.observations import InfoStatistics
from kerasrl.envs.protocol import Actions, Exchange, Records, remarks
from kerasrl.envs.resets import Resets, unpack_reset
from kerasrl.envs.spaces import describe_spaces
from kerasrl.envs.vector_batches import (
    FINAL_KEYS,
    BatchReader,
    Observed,
    read_numbers,
    split_info,
    write_actions,
)
from kerasrl.envs.wrappers import OwnRewards, describe_source, with_scores
from kerasrl.errors import ConfigError, EnvError
from kerasrl.settings import ConstantSampler, EnvSettings

_NO_ENDS = np.zeros(0, bool)
_MAX_IDLE_STEPS = 100
# An end that changes the observation more than the step after it counts 1 for same-step autoreset,
# and any other -3. By chance, the sum reaches this in one game of a hundred million.
_ENOUGH_JUMPS, _NO_JUMP = 30, -3
_STALE_SAMPLERS = (
    "environment_parameters: this vector environment resets its copies itself, so a sampler is "
    "drawn from only once in each lesson. For new values in each episode, make it with the "
    "autoreset mode Disabled."
)
_CHANGED_BY_RESET = (
    "Resetting some copies of the vector environment changed what the others observe. If it "
    "resets them too, their steps lead across that reset. Make it obey options['reset_mask']."
)


class VectorAreas:
    """Steps a vector environment. An agent's id is the number of its copy.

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
        self._is_mode_assumed = "autoreset_mode" not in environment.metadata
        if self._is_mode_assumed:
            remarks.info(
                "The vector environment's metadata has no autoreset_mode, so it is told from play."
            )
        self._own_rewards = OwnRewards.of([environment])
        self._idle_steps = self._jumps = 0
        self._last_final = np.zeros(0)
        self._count = count = _count_copies(environment, settings)
        self._spec = describe_spaces(
            environment.single_observation_space,
            environment.single_action_space,
            image_order=settings.image_order,
            source=describe_source(environment, settings),
        )
        self._reader = BatchReader(environment, self._spec)
        self._infos = InfoStatistics(settings.info_keys) if settings.info_keys else None
        self._ids = self._waiting = np.arange(count, dtype=np.int64)
        # A copy that sits out repeats its last action, which is sure to be in the space.
        self._actions = Actions(
            np.zeros((count, self._spec.actions.continuous_size), np.float32),
            np.zeros((count, len(self._spec.actions.branches)), np.int64),
        )
        self._warned: set[str] = set()

    def start(self) -> Exchange:
        self._parameters = self._resets.parameters
        is_constant = all(isinstance(x, ConstantSampler) for x in self._parameters.values())
        if not is_constant and self._mode is not AutoresetMode.DISABLED:
            self._warn(_STALE_SAMPLERS)
        seen = self._reader.read(*unpack_reset(self._reset_all()))
        self._first = self._previous = self._latest = seen
        self._waiting = self._ids
        if self._infos:
            self._infos.clear()
        return Exchange({self._team: self._records(seen, np.zeros(self._count, np.float32))})

    def step(self, actions: Mapping[TeamKey, Actions]) -> Exchange:
        environment, count, acting = self._environment, self._count, self._waiting
        if len(acting) == count:
            self._actions = actions[self._team]
        elif len(acting):
            self._actions = Actions(*(part.copy() for part in self._actions))
            self._actions.continuous[acting], self._actions.discrete[acting] = actions[self._team]
        batch = write_actions(self._actions, self._spec.actions, environment.single_action_space)
        if self._own_rewards:
            self._own_rewards.clear()
        observations, rewards, terminated, truncated, info = environment.step(batch)
        info = info or {}
        if self._is_mode_assumed and any(key in info for key in FINAL_KEYS):
            self._mode = AutoresetMode.SAME_STEP

        seen = self._reader.read(observations, info)
        rewards = read_numbers(rewards, np.float32, count, "rewards")
        terminated = read_numbers(terminated, bool, count, "terminations")
        is_over = terminated | read_numbers(truncated, bool, count, "truncations")
        scores = self._own_rewards.take(rewards) if self._own_rewards else rewards
        self._idle_steps = 0 if len(acting) else self._idle_steps + 1
        if len(acting) < count:
            resetting = np.delete(self._ids, acting)
            self._check_resets(resetting, seen, scores, is_over)
            rewards[resetting] = scores[resetting] = 0  # A wrapper may pay for that step.
        if self._infos:
            self._note_infos(self._infos, info, is_over)

        if np.count_nonzero(is_over):
            ended = acting[is_over[acting]]
            records = self._cross_reset(seen, rewards, info, is_over, ended, ~terminated[ended])
        else:
            self._waiting = self._ids
            records = self._records(seen, rewards)
        self._previous, self._latest = self._latest, seen
        statistics = self._infos.take() if self._infos else ()
        if self._resets.parameters != self._parameters and self._mode is not AutoresetMode.DISABLED:
            records = self._restart(records, np.setdiff1d(acting, np.flatnonzero(is_over)))
        if self._own_rewards:
            records = with_scores(records, scores)
        return Exchange({self._team: records}, statistics)

    def _reset_all(self) -> Any:
        arguments = self._resets.arguments(0)  # The environment derives each copy's seed from it.
        try:
            return self._environment.reset(**arguments)
        except (TypeError, ValueError) as error:
            if not arguments["options"] or "option" not in str(error).lower():
                raise
            raise ConfigError(
                "environment_parameters cannot reach this vector environment, whose reset takes "
                f"no such options, as EnvPool's does not: {error}\nRemove them, and give fixed "
                "values in env_settings.env_kwargs."
            ) from None

    def _restart(self, records: Records, playing: np.ndarray) -> Records:
        """Cuts the episodes of `playing` short: only a reset of all copies brings parameters."""
        ends = records.num_ended
        is_cut = np.isin(records.agent_ids[ends:], playing)
        rows = np.concatenate((np.arange(ends), ends + np.flatnonzero(is_cut)))
        fresh = self.start().records[self._team]
        pairs = zip(records.observations, fresh.observations, strict=True)
        masks = fresh.action_masks
        return Records(
            self._spec,
            len(rows),
            np.concatenate((records.agent_ids[rows], fresh.agent_ids)),
            tuple(np.concatenate((old[rows], new)) for old, new in pairs),
            np.concatenate((records.rewards[rows], fresh.rewards)),
            np.concatenate((records.truncated, is_cut[is_cut])),
            None if masks is None else np.pad(masks, [(len(rows), 0), (0, 0)], constant_values=1),
        )

    def _check_resets(
        self, resetting: np.ndarray, seen: Observed, rewards: np.ndarray, is_over: np.ndarray
    ) -> None:
        """Stops if a step that should only have reset these copies was a step of their game."""
        if self._idle_steps > _MAX_IDLE_STEPS:
            sign = "ends an episode, again and again"
        elif not self._is_mode_assumed:
            return
        elif is_over[resetting].any():
            sign = "ended another"
        elif rewards[resetting].any():
            sign = "paid a reward"
        elif (self._shows_start(self._latest) & ~self._shows_start(seen))[resetting].any():
            sign = "moved on from the observation that episodes start with"
        elif self._count_jumps(resetting, seen) >= _ENOUGH_JUMPS:
            sign = "changes the observation less than the last one does, again and again"
        else:
            return
        raise EnvError(
            "The vector environment seems to reset a copy in the step that ends its episode: the "
            f"step after that {sign}. Say so in its class, with metadata = {{'autoreset_mode': "
            "gymnasium.vector.AutoresetMode.SAME_STEP}. If that step only resets, write NEXT_STEP."
        )

    def _count_jumps(self, resetting: np.ndarray, seen: Observed) -> int:
        """Updates and returns the evidence that last steps jump to new episodes."""
        before, final, after = (
            np.hstack([rows[resetting].reshape(len(resetting), -1) for rows in x.observations])
            for x in (self._previous, self._latest, seen)
        )
        for last, end, following in zip(before, final.astype(float), after, strict=True):
            # A game may show one placeholder at every end, which says nothing.
            if not np.array_equal(end, self._last_final):
                has_jumped = np.abs(end - last).sum() > np.abs(following - end).sum()
                self._jumps += 1 if has_jumped else _NO_JUMP
            self._last_final = end
        return self._jumps

    def _shows_start(self, seen: Observed) -> np.ndarray:
        """Returns [N] bool: which copies show the one observation that all began with."""
        shows = np.full(self._count, self._count > 1)
        for rows, first in zip(seen.observations, self._first.observations, strict=True):
            axes = tuple(range(1, rows.ndim))
            shows &= (rows == first[0]).all(axis=axes) & (first == first[0]).all()
        return shows

    def _cross_reset(
        self,
        seen: Observed,
        rewards: np.ndarray,
        info: Mapping[str, Any],
        is_over: np.ndarray,
        ended: np.ndarray,
        truncated: np.ndarray,
    ) -> Records:
        """Returns the last records of the `ended` copies, then those of the waiting."""
        if self._mode is AutoresetMode.SAME_STEP:
            finals = self._reader.read_finals(
                info, ended, None if truncated.any() else self._latest
            )
        else:
            _reject_final_observations(info, self._mode)
            finals = tuple([rows[ended] for rows in seen.observations])
        if self._mode is AutoresetMode.NEXT_STEP:
            self._waiting = np.flatnonzero(~is_over)
        elif self._mode is AutoresetMode.DISABLED:
            seen = self._reset_some(seen, is_over)

        waiting = self._waiting
        ids = np.concatenate((ended, waiting))
        observations = [
            np.concatenate((final, rows.take(waiting, axis=0)))
            for final, rows in zip(finals, seen.observations, strict=True)
        ]
        rewards = np.concatenate((rewards[ended], np.where(is_over, 0, rewards)[waiting]))
        masks = None if seen.masks is None else seen.masks[ids]
        if masks is not None:
            masks[: len(ended)] = True
        return Records(self._spec, len(ended), ids, tuple(observations), rewards, truncated, masks)

    def _records(self, seen: Observed, rewards: np.ndarray) -> Records:
        return Records(self._spec, 0, self._ids, seen.observations, rewards, _NO_ENDS, seen.masks)

    def _reset_some(self, seen: Observed, is_over: np.ndarray) -> Observed:
        """Resets the copies that are over. The others keep their masks."""
        options = {**(self._resets.arguments(0)["options"] or {}), "reset_mask": is_over.copy()}
        fresh = self._reader.read(*unpack_reset(self._environment.reset(options=options)))
        for rows, first_rows in zip(seen.observations, fresh.observations, strict=True):
            rows[is_over] = first_rows[is_over]
            if not np.array_equal(rows, first_rows, equal_nan=True):
                self._warn(_CHANGED_BY_RESET)
        if seen.masks is None and fresh.masks is None:
            return seen
        old, new = (True if masks is None else masks for masks in (seen.masks, fresh.masks))
        return seen._replace(masks=np.where(is_over[:, np.newaxis], new, old))

    def _note_infos(
        self, infos: InfoStatistics, info: Mapping[str, Any], is_over: np.ndarray
    ) -> None:
        """Adds each copy's `info`. In same-step mode, a last step's is `final_info`."""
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
    """Refuses a same-step environment that declares another mode."""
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
