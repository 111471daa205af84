"""Divides a team's episodes between exploring and playing as the exported model does."""

from collections.abc import Sequence

import numpy as np

from kerasrl.rollout.agent_table import AgentTable
from kerasrl.rollout.choices import Choices, Noise
from kerasrl.rollout.graph_policy import GraphPolicy
from kerasrl.rollout.requests import Exploration, Weights


class Explorer:
    """Plays for a team under `TeamRequest.explorer`. Each agent's state lies in its slot.

    An exploring agent keeps its noise for k decisions, with P(k) ∝ 1 / k². Each single action is
    drawn as before, but the agent gets somewhere before it turns: Dabney et al. 2020,
    arXiv:2006.01782.
    """

    def __init__(self, policy: GraphPolicy, request: Exploration, rng: np.random.Generator) -> None:
        lengths = np.arange(1, request.longest_hold + 1)
        chances = lengths**-2.0 / (lengths**-2.0).sum()
        self._holds = Noise(lambda size: rng.choice(lengths, size, p=chances), 1)
        self._policy = policy
        self._searcher: GraphPolicy | None = None
        self._request = request
        self._scales = np.ones(0, np.float32)
        self._owed = 0.0  # decisions that the exported model's episodes are short of their share

    def follow(self, request: Exploration, normalizer: Weights) -> None:
        self._request = request
        actions = self._policy.spec.actions
        widths = actions.continuous_size, actions.num_choices
        self._scales = np.repeat(np.array(request.noise_scales, np.float32), widths)
        if request.weights is None:
            self._searcher = None
        else:
            self._searcher = self._searcher or self._policy.twin()
            self._searcher.load(request.weights, normalizer)

    def assign(self, agents: AgentTable, slots: np.ndarray) -> None:
        """Decides which of the episodes that begin in `slots` explore. A group does as one."""
        is_settled = agents.playing.copy()
        is_settled[slots] = False
        wanted = int(self._request.scored_share * agents.playing.sum()) + (self._owed > 0)
        room = wanted - np.count_nonzero(is_settled & ~agents.explores)
        groups = zip(agents.groups[is_settled], agents.explores[is_settled], strict=True)
        by_group = {group: explores for group, explores in groups if group}
        for slot, group in zip(slots.tolist(), agents.groups[slots].tolist(), strict=True):
            explores = by_group.get(group, room <= 0 or self._owed < 0)
            if group:
                by_group[group] = explores
            agents.explores[slot] = explores
            room -= not explores

    def choose(
        self,
        agents: AgentTable,
        slots: np.ndarray,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray | None,
    ) -> Choices:
        """Decides for the agents in `slots`."""
        count, explores = len(slots), agents.explores[slots]
        exploring = np.count_nonzero(explores)
        self._owed += self._request.scored_share * count - (count - exploring)
        noise = self._noise(agents, slots, explores)
        choices = self._policy.choose(count, observations, action_masks, memory, noise)
        if self._searcher is None or not exploring:
            return choices
        searched = self._searcher.choose(count, observations, action_masks, memory, noise)
        return choices.replace_rows(explores, searched)

    def _noise(self, agents: AgentTable, slots: np.ndarray, explores: np.ndarray) -> np.ndarray:
        fresh, held = self._policy.draw_noise(len(slots)), agents.held_noise(len(self._scales))
        left = agents.holds_left[slots]
        goes_on = explores & (left > 0)
        agents.holds_left[slots] = np.where(goes_on, left, self._holds.take(len(slots))[:, 0]) - 1
        held[slots] = noise = np.where(goes_on[:, np.newaxis], held[slots], fresh)
        return np.where(explores[:, np.newaxis], noise * self._scales, noise)
