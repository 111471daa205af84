"""Lets an exported model play in a worker."""

import logging
from collections.abc import Sequence

import numpy as np

from kerasrl.acting.choices import Choices
from kerasrl.envs.python.wrapping import warn_of_missing_wrappers
from kerasrl.errors import ModelError
from kerasrl.inference.models import ExportedModel
from kerasrl.spaces.alignment import align
from kerasrl.spaces.specs import BehaviorSpec

logger = logging.getLogger(__name__)


class ModelPolicy:
    """An exported model tells no probabilities, so nothing can be learned from its choices.

    Args:
        spec: The environment's.
        sample: Draw the actions, instead of taking the likeliest.
    """

    def __init__(
        self, behavior: str, spec: BehaviorSpec, model: ExportedModel, *, sample: bool
    ) -> None:
        self.spec, self.memory_size = model.spec, model.memory_size
        self._model, self.sample = model, sample
        alignment = align(spec, model.spec)
        aligned = alignment.spec if alignment else spec
        if not model.spec.fits(aligned):
            raise ModelError(
                f"The model does not fit the behavior {behavior!r}. Use one that was trained "
                f"for it, with the same environment settings.\n  model:       "
                f"{model.spec.describe()}\n  environment: {spec.describe()}"
            )
        warn_of_missing_wrappers(f"The model for {behavior!r}", model.spec, spec)
        self._low, self._high = np.array([aligned.actions.low, aligned.actions.high], np.float32)
        own = model.spec.actions
        if not np.allclose([own.low, own.high], [self._low, self._high]):
            logger.warning(
                "The model for %r was made for other action bounds than the environment has. Its "
                "actions are clipped, not rescaled.",
                behavior,
            )
        is_unity = not any(sensor.native for sensor in spec.sensors)
        in_game = alignment.sensors if alignment else list(range(len(spec.sensors)))
        in_file = [i if x.position is None else x.position for i, x in enumerate(self.spec.sensors)]
        if is_unity and in_game != in_file:
            logger.warning(
                "The game lists the sensors of %r in another order than the model does. Here they "
                "are matched by name, but Unity feeds a model by position, and would play this "
                "file wrongly. Training with --resume exports one for the present scene.",
                behavior,
            )

    def choose(
        self,
        count: int,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray | None,
    ) -> Choices:
        nothing = np.empty((count, 0), np.float32)
        actions, next_memory = self._model.act(
            observations, action_masks, nothing if memory is None else memory, sample=self.sample
        )
        continuous = actions.continuous.clip(self._low, self._high)
        return Choices(
            continuous=continuous,
            env_continuous=continuous,
            discrete=actions.discrete,
            log_probs=nothing,
            entropy=np.zeros(count, np.float32),
            next_memory=next_memory,
        )
