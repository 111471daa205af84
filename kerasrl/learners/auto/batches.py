"""Draws `auto`'s minibatches from a replay: windows of steps, with teammates and novelty."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from kerasrl.data.batches import Transitions, take_observations
from kerasrl.data.replay import Replay
from kerasrl.data.specs import BehaviorSpec
from kerasrl.learners.auto.settings import largest_shift

_RECENT_ROWS = 20_000  # from which `recent_share` of each minibatch comes


class BatchShape(NamedTuple):
    """The shape of a minibatch: B windows of L strides, each of n steps."""

    windows: int
    strides: int
    steps: int
    teammates: int


class Batch(NamedTuple):
    """A minibatch. Networks see a window's L + 1 ends of strides, and learn from the first L."""

    observations: tuple[Any, ...]  # per sensor [B, L + 1, *shape]
    action_masks: Any  # [B, L + 1, C] float32
    memory: Any  # [B, M], at each window's start
    continuous_actions: Any  # [B, L, K]
    discrete_actions: Any  # [B, L, D]
    rewards: Any  # [B, L, n], the game's own
    novelty: Any  # [B, L, n], in the critics' units
    valid: Any  # [B, L, n] float32; 0 for padding
    terminated: Any  # [B, L] float32
    is_demonstrated: Any  # [B] float32
    noise: Any  # [B, L + 1, K + D] standard normal
    teammates: Any  # observations per sensor [B, L + 1, W, *shape], and [B, L + 1, W] who is there
    transitions: Any  # all B · L · n steps, if a reward model needs them


class WindowSampler:
    """Gathers stacked minibatches. With demonstrations, those are the second half of each.

    Ball et al. 2023 (RLPD), arXiv:2302.02948, section 4.1.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        replay: Replay,
        demonstrations: Replay | None,
        rng: np.random.Generator,
        *,
        recent_share: float,
        shifts_images: bool,
        needs_transitions: bool,
    ) -> None:
        self._spec, self._rng = spec, rng
        self._replay, self._demonstrations = replay, demonstrations
        self._shifts = [largest_shift(sensor) * shifts_images for sensor in spec.sensors]
        self._recent_share, self._needs_transitions = recent_share, needs_transitions

    def draw(
        self,
        count: int,
        shape: BatchShape,
        newest: int,
        novelty: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Batch:
        """Draws `count` minibatches from the `newest` rows. `novelty` gives each row's bonus."""
        if not self._demonstrations:
            return self._gather(self._replay, count, shape, newest, novelty)
        half = shape._replace(windows=max(1, shape.windows // 2))
        played = self._gather(self._replay, count, half, newest, novelty)
        shown = self._gather(self._demonstrations, count, half, None, None)
        return tf.nest.map_structure(lambda *x: np.concatenate(x, axis=1), played, shown)

    def _gather(
        self,
        replay: Replay,
        count: int,
        shape: BatchShape,
        newest: int | None,
        novelty: Callable[[np.ndarray], np.ndarray] | None,
    ) -> Batch:
        size, length, stride, width = shape
        rng, rows, actions = self._rng, replay.rows, self._spec.actions
        recent = round(self._recent_share * size) if newest else 0
        starts = [
            replay.draw_starts(rng, count * n, length=length, newest=span).reshape(count, n)
            for n, span in [(size - recent, newest), (recent, min(newest or 0, _RECENT_ROWS))]
            if n
        ]
        windows = replay.windows(np.hstack(starts), length * stride)
        steps, next_rows, valid = (x.reshape(count, size, length, stride) for x in windows)
        acted = steps[..., 0]
        seen = np.concatenate([acted[..., :1], next_rows[..., -1]], axis=-1)
        teammates: Any = ()
        if width:
            places, is_there = replay.teammates(seen, width)
            teammates = take_observations(rows, places), is_there.astype(np.float32)
        transitions: Any = ()
        if self._needs_transitions:
            transitions = Transitions.gather(rows, replay.terminates, windows.flat())
        observations = zip(take_observations(rows, seen), self._shifts, strict=True)
        noise_shape = (*seen.shape, actions.continuous_size + len(actions.branches))
        return Batch(
            observations=tuple(shift_images(x, most, rng) for x, most in observations),
            action_masks=rows.action_masks.take(seen, 0).astype(np.float32),
            memory=rows.memory.take(acted[..., 0], 0),
            continuous_actions=rows.continuous_actions.take(acted, 0),
            discrete_actions=rows.discrete_actions.take(acted, 0),
            rewards=rows.rewards[steps] + rows.group_rewards[steps],
            novelty=novelty(steps) if novelty else np.zeros(steps.shape, np.float32),
            valid=valid.astype(np.float32),
            terminated=replay.terminates[steps[..., -1]].astype(np.float32),
            is_demonstrated=np.full((count, size), replay is self._demonstrations, np.float32),
            noise=rng.standard_normal(noise_shape, np.float32),
            teammates=teammates,
            transitions=transitions,
        )


def shift_images(images: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Moves each of [..., H, W, C] by up to `most` pixels, as DrQ does (arXiv:2004.13649)."""
    if not most:
        return images
    flat = images.reshape(-1, *images.shape[-3:])
    padded = np.pad(flat, [(0, 0), (most, most), (most, most), (0, 0)], mode="edge")
    crops = sliding_window_view(padded, flat.shape[1:], axis=(1, 2, 3))
    down, right = rng.integers(2 * most + 1, size=(2, len(flat)))
    return crops[np.arange(len(flat)), down, right, 0].reshape(images.shape)
