"""Answers one team's records with a policy's actions, and keeps NaN out of them."""

import logging
from collections import deque
from collections.abc import Sequence
from math import isfinite

import numpy as np

from kerasrl.data.alignment import Alignment, align
from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.envs.protocol import Actions, Postponing, Records
from kerasrl.errors import EnvError, ModelError
from kerasrl.rollout.agent_table import EpisodeTracker, Numbers
from kerasrl.rollout.choices import ActingPolicy, Choices, UniformPolicy
from kerasrl.rollout.exploration import Explorer
from kerasrl.rollout.graph_policy import GraphPolicy
from kerasrl.rollout.requests import BehaviorPlan, TeamRequest
from kerasrl.rollout.segmenter import GROUP_IDS, Segmenter

logger = logging.getLogger(__name__)

# Training stops when this many of a team's latest exchanges were spoiled.
MAX_SPOILED, WINDOW = 100, 1000


class TeamActor:
    """Plays for one team. Call `observe` and `decide` in turns; `follow` starts recording.

    In most exchanges nothing begins or ends. Those are answered first and booked afterwards, by
    `catch_up`, which must come before anything but `decide`.

    Args:
        spec: The environment's.
        scoring: As in `RolloutRequest`.

    Attributes:
        segmenter: None while the team's experience is not wanted.
    """

    def __init__(
        self,
        key: TeamKey,
        spec: BehaviorSpec,
        policy: ActingPolicy,
        *,
        worker_id: int,
        scoring: bool,
        numbers: Numbers,
        rng: np.random.Generator,
    ) -> None:
        self.episodes = EpisodeTracker(key.team, policy.memory_size, numbers, as_told=scoring)
        self.segmenter: Segmenter | None = None
        self._alignment = align(spec, policy.spec)
        self._spec = spec = self._alignment.spec if self._alignment else spec
        self._policy = policy
        self._postponing = policy if isinstance(policy, Postponing) else None
        self._uniform = UniformPolicy(spec, policy.memory_size, rng)
        self._guard = FiniteGuard(key.behavior, spec, worker_id, repairs=not scoring)
        self._numbers = numbers
        self._group_offset = numbers.reserve(GROUP_IDS)
        self._rng = rng
        self._exploration = 0.0
        self._explorer: Explorer | None = None
        self._policy_version = 0
        self._entropies: list[np.ndarray] = []
        self._unbooked: tuple[Records, int] | None = None
        self._unbooked_choices: Choices | None = None

    def reset(self) -> None:
        """Forgets every agent, with its unfinished segment. Only `follow` starts recording anew."""
        self.episodes.reset()
        self.segmenter = None

    def follow(self, request: TeamRequest, plan: BehaviorPlan) -> None:
        self._exploration, self._policy_version = request.exploration, request.weights.version
        if not request.record:
            self.segmenter = None
        elif self.segmenter is None:
            self._start_recording(plan)
        if request.record and request.explorer and isinstance(self._policy, GraphPolicy):
            self._explorer = self._explorer or Explorer(self._policy, request.explorer, self._rng)
            self._explorer.follow(request.explorer, request.normalizer)
        else:
            self._explorer = None

    def observe(self, records: Records, exchange: int) -> None:
        if self._alignment:
            records = _aligned(records, self._alignment)
        if self._guard.suspects_records(records):
            records, spoiled = self._guard.repair_records(records, self.episodes.exchanges + 1)
            self._book_records(records, exchange, spoiled)
        elif self.episodes.is_routine(records) and not (
            self.segmenter and self.segmenter.may_cut_next
        ):
            self._unbooked = records, exchange
        else:
            self._book_records(records, exchange)

    def decide(self) -> Actions | None:
        """Answers the records observed last. None if nobody waits."""
        episodes, count = self.episodes, len(self.episodes.waiting)
        if count and self._unbooked:
            records, memory = self._unbooked[0], episodes.memory_of_waiting()
        elif count and episodes.undecided:
            records, memory = episodes.undecided.records, episodes.undecided.memory
        else:
            self.catch_up()
            episodes.undecided = None
            return None
        observations, masks = records.observations, records.action_masks
        if first := records.num_ended:
            observations = tuple([values[first:] for values in observations])
            masks = None if masks is None else masks[first:]
            memory = None if memory is None else memory[first:]

        choices = self._choose(count, observations, masks, memory)
        if self._guard.suspects_choices(choices):
            self.catch_up()
            choices, spoiled = self._guard.repair_choices(
                choices,
                self._uniform.choose(count, observations, masks, memory),
                records.agent_ids[first:],
                episodes.exchanges,
            )
            self._drop_segments(episodes.waiting[spoiled])

        self._unbooked_choices = choices
        actions = Actions(choices.env_continuous, choices.discrete)
        return (
            Actions(*self._alignment.environment_actions(*actions)) if self._alignment else actions
        )

    def catch_up(self) -> None:
        """Books the exchange that was answered last, if that is still to do."""
        if self._unbooked:
            (records, exchange), self._unbooked = self._unbooked, None
            self._book_records(records, exchange)
        if self._unbooked_choices:
            choices, self._unbooked_choices = self._unbooked_choices, None
            self._book_choices(choices)
            if self._postponing:
                self._postponing.catch_up()

    def take_entropies(self) -> np.ndarray:
        """Returns the entropy of each decision since the last call."""
        parts, self._entropies = self._entropies, []
        return np.concatenate(parts) if parts else np.empty(0, np.float32)

    def _choose(
        self,
        count: int,
        observations: Sequence[np.ndarray],
        masks: np.ndarray | None,
        memory: np.ndarray | None,
    ) -> Choices:
        agents, slots = self.episodes.agents, self.episodes.waiting
        if self._exploration:
            agents.explores[slots] = True
        if self._exploration >= 1:
            return self._uniform.choose(count, observations, masks, memory)
        if self._explorer:
            choices = self._explorer.choose(agents, slots, observations, masks, memory)
        else:
            choices = self._policy.choose(count, observations, masks, memory)
        if self._exploration:
            choices = self._uniform.replace_some(choices, self._exploration, masks)
        return choices

    def _book_records(
        self, records: Records, exchange: int, spoiled: np.ndarray | None = None
    ) -> None:
        seen, ended = self.episodes.observe(records, exchange)
        if self._explorer and len(begun := self.episodes.yet_to_act()):
            self._explorer.assign(self.episodes.agents, begun)
        if spoiled is not None:
            self._drop_segments(self.episodes.waiting[spoiled[records.num_ended :]])
            if ended is not None:
                is_spoiled = np.isin(ended["key"], seen.keys[spoiled])
                ended["segment_start"][is_spoiled] = ended["key"][is_spoiled]
        if self.segmenter is not None:
            if ended is not None:
                self.segmenter.end(ended)
            self.segmenter.log.seen.append(seen)
            self.segmenter.cut_at_horizon()

    def _book_choices(self, choices: Choices) -> None:
        episodes = self.episodes
        seen, episodes.undecided = episodes.undecided, None
        assert seen
        if seen.memory is not None:
            episodes.agents.memory[episodes.waiting] = choices.next_memory
        self._entropies.append(choices.entropy)
        if self.segmenter is not None:
            keys = seen.keys[seen.records.num_ended :]
            self.segmenter.log.chosen.append((keys, choices, self._policy_version))

    def _drop_segments(self, slots: np.ndarray) -> None:
        """Drops these agents' unfinished segments. Each one's next record begins a new one."""
        agents = self.episodes.agents
        agents.segment_starts[slots] = agents.keys[slots] + 1

    def _start_recording(self, plan: BehaviorPlan) -> None:
        agents = self.episodes.agents
        self.segmenter = Segmenter(self._spec, plan, agents, self._numbers, self._group_offset)
        starts = agents.keys + 1
        if self.episodes.undecided is not None:
            self.segmenter.log.seen.append(self.episodes.undecided)
            starts[self.episodes.waiting] -= 1
        agents.segment_starts[:] = np.maximum(agents.segment_starts, starts)


def _aligned(records: Records, alignment: Alignment) -> Records:
    masks = records.action_masks
    return records._replace(
        spec=alignment.spec,
        observations=alignment.observations(records.observations),
        action_masks=None if masks is None else alignment.action_masks(masks),
    )


class FiniteGuard:
    """Finds and repairs NaN and infinity in records and choices.

    The `suspects` methods cost one dot product per array, and also fire when that overflows. The
    `repair` methods then look closely, and return which rows were spoiled.

    Args:
        repairs: If not, a bad value is an error: no score can be trusted that rests on a repair.
    """

    def __init__(self, behavior: str, spec: BehaviorSpec, worker_id: int, *, repairs: bool) -> None:
        self._behavior, self._repairs = behavior, repairs
        self._place = f"Behavior {behavior!r} in worker {worker_id}"
        self._spec = spec
        self._float_sensors = [i for i, s in enumerate(spec.sensors) if s.dtype == "float32"]
        self._spoiled_exchanges: deque[int] = deque(maxlen=MAX_SPOILED)
        self._count = 0

    def suspects_records(self, records: Records) -> bool:
        total = float(np.vdot(records.rewards, records.rewards))
        for index in self._float_sensors:
            values = records.observations[index]
            total += float(np.vdot(values, values))
        if records.group_rewards is not None:
            total += float(np.vdot(records.group_rewards, records.group_rewards))
        return not isfinite(total)

    def suspects_choices(self, choices: Choices) -> bool:
        # A discrete choice or a memory that has gone bad shows in the log-probabilities.
        total = float(np.vdot(choices.log_probs, choices.log_probs))
        if choices.continuous.size:
            total += float(np.vdot(choices.continuous, choices.continuous))
        return not isfinite(total)

    def repair_records(self, records: Records, exchange: int) -> tuple[Records, np.ndarray]:
        """Puts zeros in place of the bad values."""
        spoiled = np.zeros(len(records.agent_ids), bool)
        sources = []

        def repair(values: np.ndarray, source: str) -> np.ndarray:
            rows = _bad_rows(values)
            if not rows.any():
                return values
            spoiled[rows] = True
            sources.append(f"{source} of agent {records.agent_ids[rows.argmax()]}")
            return np.nan_to_num(values, nan=0.0, posinf=0.0, neginf=0.0)

        observations = tuple(
            repair(records.observations[index], f"sensor {index} ({sensor.name!r})")
            for index, sensor in enumerate(self._spec.sensors)
        )
        records = records._replace(
            observations=observations, rewards=repair(records.rewards, "the reward")
        )
        if records.group_rewards is not None:
            records = records._replace(
                group_rewards=repair(records.group_rewards, "the group reward")
            )
        if sources and not self._repairs:
            raise EnvError(
                f"The behavior {self._behavior!r} got an observation or a reward that is NaN "
                "or infinite. Make the environment report finite numbers."
            )
        if sources:
            self._report(
                exchange,
                f"the game sent NaN or infinity in {' and '.join(sources)}",
                "Look in the game for a division by zero or a physics body that flew off.",
            )
        return records, spoiled

    def repair_choices(
        self, choices: Choices, legal: Choices, agent_ids: np.ndarray, exchange: int
    ) -> tuple[Choices, np.ndarray]:
        """Takes the bad rows from `legal`."""
        spoiled = np.any([_bad_rows(part) for part in choices], axis=0)
        if not spoiled.any():
            return choices, spoiled
        if not self._repairs:
            raise ModelError(
                f"The model for {self._behavior!r} chose an action that is not finite. Look for "
                "huge observations, or use an earlier checkpoint's model."
            )
        self._report(
            exchange,
            f"the policy's action for agent {agent_ids[spoiled.argmax()]} is not finite",
            "Look for huge observations, set normalize: true, or lower the learning rate.",
        )
        repaired = Choices(*(part.copy() for part in choices))
        for part, replacement in zip(repaired, legal, strict=True):
            part[spoiled] = replacement[spoiled]
        return repaired, spoiled

    def _report(self, exchange: int, problem: str, remedy: str) -> None:
        recent = self._spoiled_exchanges
        recent.append(exchange)
        if len(recent) == MAX_SPOILED and exchange - recent[0] < WINDOW:
            raise EnvError(
                f"{self._place}: {problem}, and it keeps happening: {MAX_SPOILED} times within "
                f"{WINDOW} exchanges. {remedy}"
            )
        self._count += 1
        if self._count.bit_count() == 1:  # the 1st, 2nd, 4th, 8th...
            logger.warning(
                "%s: %s (time %d). The agent's latest steps are left out of training. %s",
                self._place,
                problem,
                self._count,
                remedy,
            )


def _bad_rows(values: np.ndarray) -> np.ndarray:
    return ~np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
