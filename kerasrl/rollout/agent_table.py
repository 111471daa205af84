"""The agents of one team, each in a slot of one table, so that no loop runs over them."""

from collections.abc import Sequence

import numpy as np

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


def join(copies: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenates AGENT arrays. NumPy's own way compares their fields, slowly, for each."""
    return np.frombuffer(bytearray().join(copy.tobytes() for copy in copies), AGENT)


class Numbers:
    """Hands out numbers for episodes and groups, from a range that is this launch's alone."""

    def __init__(self, launch: int) -> None:
        self._next = (launch << LAUNCH_SHIFT) + 1

    def reserve(self, count: int) -> int:
        """The first of `count` new numbers."""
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
        """The slot of each id. An unknown id gets one in which nobody is playing."""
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
        """The keys for one more record in each slot."""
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
        """[slots, width] each agent's latest noise, for the caller to write to."""
        if self._noise.shape != (len(self.table), width):
            self._noise = np.resize(self._noise, (len(self.table), width))
        return self._noise

    def just_begun(self, slots: np.ndarray) -> np.ndarray:
        """Those of `slots` whose latest record is their episode's first."""
        return slots[self.keys[slots] == self._episode_starts[slots]]

    def count_playing(self, groups: np.ndarray) -> np.ndarray:
        """How many members of each group are in an episode."""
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
