"""Keeps a team's agents in the slots of one table, and follows their episodes.

This is on the hot path, so no loop runs over agents.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasrl.data.trajectories import Episodes, first_beginning
from kerasrl.envs.protocol import Records

AGENT = np.dtype(
    [
        ("id", np.int64),  # the environment's
        # Each record gets the next key of its slot, so a segment is a range of keys.
        ("key", np.int64),  # of the latest record
        ("segment_start", np.int64),
        ("episode_start", np.int64),
        ("episode", np.int64),
        ("first_exchange", np.int64),
        ("context", np.int64),
        ("beginning", np.int64),
        ("group", np.int64),
        ("reward", np.float64),  # this episode's, before any terminal record
        ("group_reward", np.float64),
        ("key_at_check", np.int64),  # when `evict_silent` last looked
        ("silent_checks", np.int64),  # how often in a row it found no new record
        ("playing", np.bool_),
        ("explores", np.bool_),  # this episode is not played as the exported model would play it
        ("hold_left", np.int32),  # further decisions for which its noise is kept
        # These are set only in the copy that is taken when a segment or an episode ends.
        ("last_exchange", np.int64),
        ("ended", np.bool_),
        ("truncated", np.bool_),
        ("ended_group", np.bool_),
        ("group_size", np.int32),
        ("previous_group", np.int64),
        ("last_reward", np.float32),
        ("last_group_reward", np.float32),
    ]
)
SLOT_SHIFT = 40  # a key holds its slot above this bit
LAUNCH_SHIFT = 44  # an episode's number holds its launch above this bit

# An agent may vanish without a terminal record, and looks just like one that seldom decides. So
# only the longest silent are forgotten, and only when there are many.
CHECKS_UNTIL_EVICTED = 16
MAX_SILENT_AGENTS = 256

SILENCE_CHECK_INTERVAL = 256  # exchanges
CHECKS_UNTIL_VANISHED = 4  # of silence, after which nobody should wait for an agent's result


def join(copies: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenates AGENT arrays. NumPy's own way compares their fields, slowly, for each."""
    return np.frombuffer(bytearray().join(copy.tobytes() for copy in copies), AGENT)


class Numbers:
    """Hands out numbers for episodes and groups, from a range that is this launch's alone."""

    def __init__(self, launch: int) -> None:
        self._next = (launch << LAUNCH_SHIFT) + 1

    def reserve(self, count: int) -> int:
        """Returns the first of `count` new numbers."""
        first = self._next
        self._next += count
        return first


class AgentTable:
    """Maps ids to slots. The plural attributes are views of the columns of `table`."""

    def __init__(self, memory_size: int) -> None:
        self._slots: dict[int, int] = {}
        self._free: list[int] = []
        self.table = np.zeros(0, AGENT)
        self.memory = np.zeros((0, memory_size), np.float32)
        self._noise = np.zeros((0, 0), np.float32)
        self._grow()

    def find(self, agent_ids: np.ndarray) -> np.ndarray:
        """Returns each id's slot. An unknown id gets one in which nobody is playing."""
        ids = agent_ids.tolist()
        try:
            return np.fromiter(map(self._slots.__getitem__, ids), np.intp, len(ids))
        except KeyError:
            for agent_id in sorted(set(ids).difference(self._slots)):
                if not self._free:
                    self._grow()
                self._slots[agent_id] = slot = self._free.pop()
                self._ids[slot] = agent_id
            return self.find(agent_ids)

    def advance(self, slots: np.ndarray) -> np.ndarray:
        """Counts one more record in each slot, and returns their keys."""
        keys = self.keys[slots] + 1
        self.keys[slots] = keys
        return keys

    def begin_episodes(
        self, slots: np.ndarray, first_number: int, context: int, exchange: int
    ) -> None:
        self.playing[slots] = True
        self.segment_starts[slots] = self._episode_starts[slots] = self.keys[slots]
        self._episodes[slots] = np.arange(first_number, first_number + len(slots))
        self._contexts[slots] = context
        self._first_exchanges[slots] = exchange
        self.rewards[slots] = self.group_rewards[slots] = 0.0
        self.explores[slots] = self.holds_left[slots] = 0
        if self.memory.size:
            self.memory[slots] = 0.0

    def held_noise(self, width: int) -> np.ndarray:
        """Returns each slot's latest noise, [slots, width], for the caller to write to."""
        if self._noise.shape != (len(self.table), width):
            self._noise = np.resize(self._noise, (len(self.table), width))
        return self._noise

    def just_begun(self, slots: np.ndarray) -> np.ndarray:
        """Returns those of `slots` whose latest record is their episode's first."""
        return slots[self.keys[slots] == self._episode_starts[slots]]

    def count_playing(self, groups: np.ndarray) -> np.ndarray:
        """Returns how many members of each group are in an episode."""
        playing = np.sort(self.groups[self.playing])
        return playing.searchsorted(groups, "right") - playing.searchsorted(groups, "left")

    def evict_silent(self) -> None:
        """Frees the slots of agents that are gone. Slots found earlier must be found again."""
        table = self.table
        is_silent = self.playing & (self.keys == table["key_at_check"])
        table["silent_checks"] = silence = (table["silent_checks"] + 1) * is_silent
        table["key_at_check"] = self.keys
        silent = np.flatnonzero(silence >= CHECKS_UNTIL_EVICTED)
        latest_first = silent[np.argsort(silence[silent], kind="stable")]
        self.playing[latest_first[MAX_SILENT_AGENTS:]] = False

        playing = self.playing.tolist()
        self._slots = {agent: slot for agent, slot in self._slots.items() if playing[slot]}
        self._free = np.flatnonzero(~self.playing)[::-1].tolist()

    def _grow(self) -> None:
        size = len(self.table)
        added = np.arange(size, max(2 * size, 16))
        self.table = table = join([self.table, np.zeros(len(added), AGENT)])
        table["key"][size:] = added << SLOT_SHIFT
        self.memory = np.pad(self.memory, ((0, len(added)), (0, 0)))
        self._free.extend(added[::-1].tolist())

        self.keys = table["key"]
        self.segment_starts = table["segment_start"]
        self.beginnings = table["beginning"]
        self.groups = table["group"]
        self.rewards = table["reward"]
        self.group_rewards = table["group_reward"]
        self.playing = table["playing"]
        self.explores = table["explores"]
        self.holds_left = table["hold_left"]
        self._ids = table["id"]
        self._first_exchanges = table["first_exchange"]
        self._episode_starts = table["episode_start"]
        self._episodes = table["episode"]
        self._contexts = table["context"]


class Seen(NamedTuple):
    """One exchange's records, with the key and the memory of each."""

    keys: np.ndarray
    records: Records
    memory: np.ndarray | None
    exchange: int


class EpisodeTracker:
    """Tracks each agent's episode: its start, its rewards and its memory.

    Args:
        as_told: Credit a member of a group with only the group rewards that it was told of.

    Attributes:
        waiting: The slots of the agents that asked for an action in the latest records.
        undecided: Those records, until whoever answers them sets this to None.
        exchanges: How many this team has had records in.
    """

    def __init__(self, team: int, memory_size: int, numbers: Numbers, *, as_told: bool) -> None:
        self.exchanges = 0
        self._team, self._memory_size, self._numbers = team, memory_size, numbers
        self._as_told = as_told
        self._has_groups = False
        self._context = 0
        self._next_beginning = 0
        self._ended: list[np.ndarray] = []
        self.reset()

    def reset(self) -> None:
        """Forgets every agent, with its unfinished episode."""
        self.agents = AgentTable(self._memory_size)
        self.undecided: Seen | None = None
        self.waiting = np.empty(0, np.intp)
        self._waiting_ids = b""

    def set_context(self, context: int) -> None:
        self._context = context
        self._next_beginning = max(self._next_beginning, first_beginning(context))
        self._number_beginnings(self.yet_to_act())

    def is_routine(self, records: Records) -> bool:
        """Whether the same agents wait as last time, so that `observe` would only count them."""
        return (
            not records.num_ended
            and records.agent_ids.tobytes() == self._waiting_ids
            and (self.exchanges + 1) % SILENCE_CHECK_INTERVAL != 0
        )

    def memory_of_waiting(self) -> np.ndarray | None:
        return self.agents.memory.take(self.waiting, axis=0) if self._memory_size else None

    def observe(self, records: Records, exchange: int) -> tuple[Seen, np.ndarray | None]:
        """Returns the records with their keys, and the entries of the agents that ended, if any."""
        self.exchanges += 1
        if self.exchanges % SILENCE_CHECK_INTERVAL == 0:
            self.agents.evict_silent()
            self._waiting_ids, self.waiting = b"", self.waiting[:0]
        self._has_groups |= records.group_ids is not None

        ended = None
        if records.num_ended:
            ended, ended_keys, ended_memory = self._end_episodes(records, exchange)
        keys = self._continue_episodes(records, exchange)
        memory = self.memory_of_waiting()
        if records.num_ended:
            keys = np.concatenate((ended_keys, keys))
            memory = None if memory is None else np.concatenate((ended_memory, memory))
        self.undecided = seen = Seen(keys, records, memory, exchange)
        return seen, ended

    @property
    def has_ended_episodes(self) -> bool:
        return bool(self._ended)

    def take_ended(self) -> Episodes | None:
        """Returns the episodes that ended since the last call."""
        if not self._ended:
            return None
        entries, self._ended = join(self._ended), []
        return self._results(entries)

    def under_way(self) -> Episodes:
        """Returns the unfinished episodes that have had a decision."""
        has_acted = self.agents.playing.copy()
        has_acted[self.yet_to_act()] = False
        entries = self.agents.table.compress(has_acted)
        is_still_silent = entries["key"] == entries["key_at_check"]
        entries["truncated"] = is_still_silent & (entries["silent_checks"] >= CHECKS_UNTIL_VANISHED)
        return self._results(entries)

    def _end_episodes(
        self, records: Records, exchange: int
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
        """Takes in the terminal records. Returns who ended, and each record's key and memory."""
        agents, count = self.agents, records.num_ended
        slots = agents.find(records.agent_ids[:count])
        keys = agents.advance(slots)
        if not all(agents.playing[slots].tolist()):
            # A walkover has a result, though no step.
            rows = np.flatnonzero(~agents.playing[slots] & records.may_be_walkovers())
            agents.groups[slots[rows]] = 0 if records.group_ids is None else records.group_ids[rows]
            self._begin_episodes(slots[rows], exchange)
        ended = agents.table.take(slots)
        ended["last_exchange"] = exchange
        ended["ended"] = True
        ended["truncated"] = records.truncated
        ended["last_reward"] = _scores(records)[:count]
        if records.group_rewards is not None:
            ended["last_group_reward"] = records.group_rewards[:count]
        if not all(ended["playing"].tolist()) or len(set(slots.tolist())) < count:
            # Only an agent that is playing can end, and only once.
            ended = ended[np.sort(np.unique(slots, return_index=True)[1])]
            ended = ended[ended["playing"]]

        if self._has_groups:
            ended["group_size"] = agents.count_playing(ended["group"])
        agents.playing[slots] = False
        if self._has_groups:
            ended["ended_group"] = agents.count_playing(ended["group"]) == 0
            if not self._as_told:
                ended["last_group_reward"] = _fullest_group_rewards(ended)

        if len(ended):
            self._ended.append(ended)
        return ended if len(ended) else None, keys, agents.memory.take(slots, axis=0)

    def _continue_episodes(self, records: Records, exchange: int) -> np.ndarray:
        """Takes in the records that wait for an action, and returns their keys."""
        agents, first = self.agents, records.num_ended
        ids = records.agent_ids[first:]
        are_others = ids.tobytes() != self._waiting_ids
        if are_others:
            self._waiting_ids, self.waiting = ids.tobytes(), agents.find(ids)
        slots = self.waiting

        keys = agents.advance(slots)
        agents.rewards[slots] += _scores(records)[first:]
        if records.group_rewards is not None:
            agents.group_rewards[slots] += records.group_rewards[first:]
        if self._has_groups:
            agents.groups[slots] = 0 if records.group_ids is None else records.group_ids[first:]
        if first or are_others:
            new = slots[~agents.playing[slots]]
            if len(new):
                self._begin_episodes(new, exchange)
        return keys

    def _begin_episodes(self, slots: np.ndarray, exchange: int) -> None:
        first_number = self._numbers.reserve(len(slots))
        self.agents.begin_episodes(slots, first_number, self._context, exchange)
        self._number_beginnings(slots)

    def _number_beginnings(self, slots: np.ndarray) -> None:
        first = self._next_beginning
        self._next_beginning += len(slots)
        self.agents.beginnings[slots] = np.arange(first, self._next_beginning)

    def yet_to_act(self) -> np.ndarray:
        """Returns the slots whose episodes began in the exchange at which the game is paused."""
        return self.agents.just_begun(self.waiting if self.undecided else self.waiting[:0])

    def _results(self, entries: np.ndarray) -> Episodes:
        in_group = entries["group"] != 0
        return Episodes(
            teams=np.full(len(entries), self._team, np.int64),
            lengths=entries["key"] - entries["episode_start"],
            rewards=entries["reward"] + entries["last_reward"],
            group_rewards=entries["group_reward"] + entries["last_group_reward"],
            last_rewards=entries["last_reward"].astype(np.float64) + entries["last_group_reward"],
            truncated=entries["truncated"].copy(),
            explored=entries["explores"].copy(),
            in_group=in_group,
            groups=entries["group"].copy(),
            ended_group=entries["ended_group"] | ~in_group,
            contexts=entries["context"].copy(),
            beginnings=entries["beginning"].copy(),
            agents=entries["id"].copy(),
            first_exchanges=entries["first_exchange"].copy(),
            last_exchanges=entries["last_exchange"].copy(),
        )


def _scores(records: Records) -> np.ndarray:
    """Returns the game's own rewards, before any wrapper clipped or shaped them."""
    return records.rewards if records.scores is None else records.scores


def _fullest_group_rewards(ended: np.ndarray) -> np.ndarray:
    """Returns last group rewards, completed for a member that died as its group won."""
    rewards, groups = ended["last_group_reward"], ended["group"]
    order = np.lexsort((np.abs(rewards), groups))
    fullest = order[groups[order].searchsorted(groups, "right") - 1]
    # One that decides more often was told earlier what a slower one is told only at the end.
    totals = ended["group_reward"] + rewards
    has_missed = (np.abs(rewards[fullest]) > np.abs(rewards)) & ~np.isclose(totals, totals[fullest])
    return np.where((groups != 0) & has_missed, rewards[fullest], rewards)
