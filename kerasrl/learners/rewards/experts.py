"""Demonstrations, in the terms of the policy that learns from them."""

import attrs
import numpy as np

from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Trajectories
from kerasrl.demos import Demonstrations, load_demonstrations
from kerasrl.networks.policy import Policy
from kerasrl.settings import DemoPairing


class DemonstrationCache:
    """Reads each of one behavior's recordings once, however many of its parts learn from it."""

    def __init__(self, image_order: str = "auto") -> None:
        self._image_order = image_order
        self._loaded: dict[tuple[str, str], Demonstrations] = {}

    @property
    def loaded(self) -> dict[str, Demonstrations]:
        """All that has been read, by its path."""
        return {path: found for (path, _), found in self._loaded.items()}

    def load(self, path: str, pairing: DemoPairing, spec: BehaviorSpec | None) -> Demonstrations:
        if (path, pairing) not in self._loaded:
            self._loaded[path, pairing] = load_demonstrations(
                path, pairing=pairing, image_order=self._image_order, expected=spec
            )
        return self._loaded[path, pairing]

    def describe(self, path: str, pairing: DemoPairing) -> BehaviorSpec:
        """The behavior as recorded. Unity's files state no bounds, so -1 and 1 may widen."""
        recorded = self.load(path, pairing, None)
        if recorded.spec.actions.native:
            return recorded.spec
        actions = recorded.trajectories.rows.continuous_actions[recorded.trajectories.is_step]
        low = tuple(np.minimum(recorded.spec.actions.low, actions.min(axis=0)).tolist())
        high = tuple(np.maximum(recorded.spec.actions.high, actions.max(axis=0)).tolist())
        widened = attrs.evolve(recorded.spec.actions, low=low, high=high)
        return attrs.evolve(recorded.spec, actions=widened)


def as_if_played_by(policy: Policy, demonstrations: Trajectories) -> Trajectories:
    """Puts actions in the policy's units, and starts from blank memory."""
    rows, actions = demonstrations.rows, policy.spec.actions
    within_bounds = np.clip(rows.continuous_actions, actions.low, actions.high)
    rows = attrs.evolve(
        rows,
        continuous_actions=policy.from_environment(within_bounds),
        memory=np.zeros((len(rows), policy.memory_size), np.float32),
    )
    return Trajectories(rows, demonstrations.segments)
