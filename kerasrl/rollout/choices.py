"""The interface of a policy that plays, its noise, and uniformly random play."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from kerasrl.data.specs import BehaviorSpec

NOISE_BLOCK = 1 << 14  # values drawn at once


class Choices(NamedTuple):
    """A policy's outputs, with one row per waiting agent. An absent part has width 0."""

    continuous: np.ndarray  # in the policy's units
    env_continuous: np.ndarray
    discrete: np.ndarray
    log_probs: np.ndarray
    entropy: np.ndarray
    next_memory: np.ndarray

    def replace_rows(self, where: np.ndarray, others: "Choices") -> "Choices":
        """Takes the rows that the mask marks from `others`."""
        return Choices(*(np.where(where, x.T, y.T).T for x, y in zip(others, self, strict=True)))


class ActingPolicy(Protocol):
    """A policy that plays for a team: the graph in training, an exported model, or chance.

    Attributes:
        spec: Gives the order in which it takes sensors and returns actions.
    """

    spec: BehaviorSpec
    memory_size: int

    def choose(
        self,
        count: int,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray | None,
    ) -> Choices:
        """Decides for `count` agents. Without masks all is allowed; a memory of size 0 is None."""


class Noise:
    """Rows of random numbers, drawn in bulk because a draw costs more than its numbers do."""

    def __init__(self, draw: Callable[..., np.ndarray], width: int) -> None:
        self._draw = draw
        self._block = np.empty((0, width), np.float32)
        self._next_block = self._none = self._block
        self._used = 0

    def stock_up(self, count: int) -> None:
        """Draws ahead, so that taking `count` rows needs no draw."""
        if self._used + count > len(self._block) and count > len(self._next_block):
            width = self._block.shape[1]
            size = (max(count, NOISE_BLOCK // width), width)
            self._next_block = self._draw(size=size).astype(np.float32)

    def take(self, count: int) -> np.ndarray:
        if self._used + count > len(self._block):
            self.stock_up(count)
            self._block, self._next_block, self._used = self._next_block, self._none, 0
        self._used += count
        return self._block[self._used - count : self._used]


class UniformPolicy:
    """Gives each allowed action the same chance. Its continuous units are -1..1."""

    def __init__(self, spec: BehaviorSpec, memory_size: int, rng: np.random.Generator) -> None:
        self.spec, self.memory_size = spec, memory_size
        self._actions = actions = spec.actions
        self._branches = actions.branch_slices
        self._scale, self._offset = actions.scaling(1.0)
        self._low, self._high = np.array([actions.low, actions.high], np.float32)
        self._rng = rng

    def choose(
        self,
        count: int,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray | None,
    ) -> Choices:
        size = self._actions.continuous_size
        continuous = self._rng.uniform(-1.0, 1.0, (count, size)).astype(np.float32)
        discrete = np.empty((count, len(self._branches)), np.int32)
        log_probs = np.full((count, size + len(self._branches)), -np.log(2.0), np.float32)

        if action_masks is None:
            action_masks = np.ones((count, self._actions.num_choices), bool)
        scores = self._rng.random(action_masks.shape) + action_masks
        for index, branch in enumerate(self._branches):
            discrete[:, index] = scores[:, branch].argmax(axis=1)
            log_probs[:, size + index] = -np.log(action_masks[:, branch].sum(axis=1).clip(min=1))
        return Choices(
            continuous=continuous,
            env_continuous=(continuous * self._scale + self._offset).clip(self._low, self._high),
            discrete=discrete,
            log_probs=log_probs,
            entropy=-log_probs.sum(axis=1),
            next_memory=np.zeros((count, self.memory_size), np.float32),
        )

    def replace_some(
        self, choices: Choices, share: float, action_masks: np.ndarray | None
    ) -> Choices:
        """Replaces each row at random with the chance `share`, for ε-greedy play."""
        is_replaced = self._rng.random(len(choices.entropy)) < share
        if not is_replaced.any():
            return choices
        drawn = self.choose(len(is_replaced), (), action_masks, None)
        return choices.replace_rows(is_replaced, drawn)._replace(next_memory=choices.next_memory)
