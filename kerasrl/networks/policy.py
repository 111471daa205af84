"""The policy: the one definition behind learning, acting and export."""

from collections.abc import Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.networks import layers
from kerasrl.networks.body import Body
from kerasrl.networks.distributions import ActionDistribution, Branches
from kerasrl.networks.normalizer import Preprocessor
from kerasrl.settings import NetworkSettings
from kerasrl.settings.behaviors import PolicyHead

SQUASHED_HEADS = ("squashed", "tempered")
LOG_STD_RANGE = (-20.0, 2.0)
FORBIDDEN_LOGIT = -1e8
GREEDY_TEMPERATURE = 1e-3
"""A greedy head samples like the others, so that it exports like them, but this coldly."""
NEUTRAL_AT_FIRST = ("/head/temperatures", "/head/reach", "/largest")
"""How the names end of a tempered policy's own variables, whose first values change nothing."""


def action_limit(settings: NetworkSettings, squashed: bool) -> float:
    """The continuous action, in the policy's units, that reaches a bound."""
    return 1.0 if squashed or settings.unscaled_actions else 3.0


class Policy(keras.Model):
    """Preprocessor, body and head. Learners call the three in turn; calling this is one step.

    Attributes:
        squashed: Continuous actions pass through tanh, as SAC needs.
        action_limit: The continuous action, in the policy's units, that reaches a bound.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        *,
        head: PolicyHead = "gaussian",
        seed: int,
    ) -> None:
        super().__init__(name="policy")
        seeds = layers.Seeds(seed)
        self.spec = spec
        self.settings = settings
        self.squashed = head in SQUASHED_HEADS
        self.action_limit = action_limit(settings, self.squashed)
        self.preprocessor = Preprocessor(
            spec.sensors, normalize=settings.normalize, fits_range=head == "tempered"
        )
        self.body = Body(spec.sensors, settings, seed=next(seeds))
        self.head = ActionHead(self.body.width, spec.actions, settings, kind=head, seed=next(seeds))
        self.memory_size = self.body.memory_size
        self.built = True

    def call(
        self,
        observations: Sequence[tf.Tensor],
        action_masks: tf.Tensor | None = None,
        memory: tf.Tensor | None = None,
    ) -> tuple[ActionDistribution, tf.Tensor]:
        """The distribution for raw observations, and the next memory [N, memory_size]."""
        features, next_memory = self.body(self.preprocessor(observations), memory=memory)
        return self.head(features, action_masks), next_memory

    def action_values(
        self, observations: Sequence[tf.Tensor], action_masks: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """Returns a greedy head's [N, size] per branch, from blank memory; -1e5 if forbidden."""
        memory = tf.zeros([tf.shape(observations[0])[0], self.memory_size])
        distribution, _ = self(list(observations), action_masks, memory)
        return [logits * GREEDY_TEMPERATURE for logits in distribution.logits]

    def to_environment(self, continuous: tf.Tensor) -> tf.Tensor:
        """Takes [N, K] from the policy's units into the environment's bounds."""
        actions = self.spec.actions
        scale, offset = actions.scaling(self.action_limit)
        scaled = continuous * scale + offset if offset.any() else continuous * scale
        low, high = np.array([actions.low, actions.high], np.float32)
        return tf.minimum(tf.maximum(scaled, low), high)

    def from_environment(self, continuous: np.ndarray) -> np.ndarray:
        """Takes [N, K] from the environment's bounds into the policy's units."""
        scale, offset = self.spec.actions.scaling(self.action_limit)
        return ((continuous - offset) / np.where(scale > 0, scale, 1)).astype(np.float32)


class ActionHead(keras.layers.Layer):
    """Maps features to a distribution. Only a squashed head's deviation depends on the state.

    Attributes:
        temperatures: Of a tempered head, which is a squashed one with these two variables. The
            first multiplies the deviations, and the second divides the logits.
        reach: Its actions are reach · tanh(x / reach). Far above 1, it acts like a Gaussian head.
    """

    def __init__(
        self,
        inputs: int,
        actions: ActionSpec,
        settings: NetworkSettings,
        *,
        kind: PolicyHead,
        seed: int,
    ) -> None:
        super().__init__(name="head")
        seeds = layers.Seeds(seed)

        def output(widths: Sequence[int], gain: float, name: str) -> layers.Dense:
            """Each block of columns is drawn as a layer of its own would be."""
            is_orthogonal = settings.initialization == "orthogonal"
            draw = partial(layers.orthogonal, 0.01) if is_orthogonal else partial(layers.he, gain)
            kernel = np.hstack([draw(next(seeds))((inputs, width)) for width in widths])
            return layers.Dense(inputs, sum(widths), initializer=layers.constant(kernel), name=name)

        self.actions = actions
        self.kind = kind
        self.squashed = squashed = kind in SQUASHED_HEADS
        size = actions.continuous_size
        self.mean = output([size], 0.2, "mean") if size else None
        if size and squashed:
            self.log_std = output([size], 0.2, "log_std")
            self.log_std.bias.assign(np.full(size, settings.initial_log_std))
        elif size:
            initializer = layers.constant(settings.initial_log_std)
            self.log_std = self.add_weight((size,), initializer, name="log_std")
        self.branches = Branches(actions.branches)
        self.choices = output(actions.branches, 0.1, "choices") if actions.branches else None
        self.temperatures: keras.Variable = None
        self.reach: keras.Variable = None
        if kind == "tempered":
            one = layers.constant(1)
            self.temperatures = self.add_weight((2,), one, trainable=False, name="temperatures")
            self.reach = self.add_weight((1,), one, trainable=False, name="reach")
        self.built = True

    def call(
        self, features: tf.Tensor, action_masks: tf.Tensor | None = None, *, tempered: bool = True
    ) -> ActionDistribution:
        """The distribution that is exported or, if not `tempered`, the one that is trained.

        Args:
            action_masks: float32 [N, choices], 1 where allowed. None allows everything.
        """
        mean = log_std = None
        if self.mean is not None:
            mean = self.mean(features)
            if self.squashed:
                log_std = tf.clip_by_value(self.log_std(features), *LOG_STD_RANGE)
            else:
                # Broadcasts without reading the batch size, which Unity's engines cannot all do.
                log_std = tf.stop_gradient(mean) * 0.0 + self.log_std
            if tempered and self.temperatures is not None:
                log_std += tf.math.log(self.temperatures[:1])
        logits = features[:, :0]
        if self.choices is not None:
            logits = self.choices(features)
            if self.kind == "greedy":
                logits *= 1 / GREEDY_TEMPERATURE
            elif tempered and self.temperatures is not None:
                logits /= self.temperatures[1:]
            if action_masks is not None:
                logits = logits * action_masks + (action_masks - 1.0) * -FORBIDDEN_LOGIT
        reach = None if self.reach is None else tf.convert_to_tensor(self.reach)
        return ActionDistribution(mean, log_std, logits, self.branches, self.squashed, reach)
