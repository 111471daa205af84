"""The optimizer of `auto`: Adam, with steps fitted to each layer, so that one rate serves all."""

import math
import re
from collections.abc import Mapping

import tensorflow as tf

from kerasrl.networks.adam import Adam

USUAL_WIDTH = 128
"""The count of inputs for which `learning_rate` is meant."""
MUON_STEP, MUON_DECAY = 0.7, 0.2
"""In units of the learning rate: the root mean square of a step, and the weight decay."""

_HIDDEN = re.compile(r"critics/(kernel_\d|gated_kernel)|policy/body/dense_\d+/kernel")
# The policy's layers that read another layer, whose outputs are alike and mostly positive.
_DEEP = re.compile(r"policy/(body/dense_[1-9]|body/encoder/.*/dense|head/\w+)/kernel")
# Fitted to bring small singular values near 1 in few steps: Amsel et al. 2025, arXiv:2505.16932.
_POLYNOMIALS = (
    (8.2051, -22.9019, 16.4607),
    (4.0664, -2.8612, 0.5184),
    (3.9096, -2.8234, 0.5250),
    (3.2856, -2.4153, 0.4853),
)


class LayerwiseAdam(Adam):
    """Adam that slows the layers which one step would upset.

    Args:
        uses_muon: Small hidden layers take Muon's steps (Jordan et al. 2024): the momentum, with
            all singular values near 1. Those of a larger layer would cost more than its gradient.
    """

    def __init__(self, variables: Mapping[str, tf.Variable], *, name: str, uses_muon: bool) -> None:
        super().__init__(variables, name=name)
        self._uses_muon = uses_muon

    def _move(
        self, key: str, gradient: tf.Tensor, rate: tf.Tensor, constants: Mapping[str, tf.Tensor]
    ) -> None:
        variable = self._trained[key]
        sides = variable.shape[-2:]
        if not (self._uses_muon and _HIDDEN.fullmatch(key) and min(sides) <= USUAL_WIDTH):
            super()._move(key, gradient, rate * rate_share(key, variable.shape), constants)
            return
        super()._move(key, gradient, tf.zeros_like(rate), constants)
        ahead = gradient + constants["beta1"] * (self._slots[f"{key}/m"] - gradient)  # Nesterov's
        step = MUON_STEP * math.sqrt(max(sides)) * orthogonalize(ahead)
        variable.assign_sub(rate * (step + MUON_DECAY * variable))


def rate_share(key: str, shape: tf.TensorShape) -> float:
    """Returns the share of the learning rate at which a variable learns.

    Adam moves all weights about equally, so an output moves in proportion to the count of weights
    that feed it: Yang et al. 2022, arXiv:2203.03466.
    """
    if key.endswith("hyper/generator/kernel"):  # Its outputs are the next layer's weights.
        return min(1.0, USUAL_WIDTH / shape[1])
    if "/hyper/dense_" in key:
        return 0.1
    if _DEEP.fullmatch(key):
        return min(1.0, USUAL_WIDTH / shape[0])
    return 1.0


def orthogonalize(matrices: tf.Tensor) -> tf.Tensor:
    """Returns about U Vᵀ for each U S Vᵀ in [..., rows, columns], by Newton-Schulz iterations."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return tf.linalg.matrix_transpose(orthogonalize(tf.linalg.matrix_transpose(matrices)))
    x = matrices / (tf.sqrt(tf.reduce_sum(tf.square(matrices), [-2, -1], keepdims=True)) + 1e-12)
    for a, b, c in _POLYNOMIALS:
        gram = tf.matmul(x, x, transpose_b=True)
        x = a * x + tf.matmul(b * gram + c * tf.matmul(gram, gram), x)
    return x
