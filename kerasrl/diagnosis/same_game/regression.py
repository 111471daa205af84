"""The two regressions that sort steps into like ones: a linear model, and a tree's splits."""

from typing import NamedTuple, Self

import attrs
import numpy as np

BINS = 32
RIDGE = 1e-4


@attrs.frozen(eq=False)
class Linear:
    """Least squares with an intercept, and a little ridge for inputs that repeat each other."""

    center: np.ndarray  # [F]
    slopes: np.ndarray  # [F, Y]
    level: np.ndarray  # [Y]

    @classmethod
    def fit(cls, inputs: np.ndarray, outputs: np.ndarray) -> Self:
        """Takes [N, F] and [N, Y]."""
        inputs, outputs = inputs.astype(np.float64), outputs.astype(np.float64)
        center, level, scale = inputs.mean(axis=0), outputs.mean(axis=0), inputs.std(axis=0)
        scale[scale < 1e-9] = np.inf
        scaled = (inputs - center) / scale
        gram = scaled.T @ scaled + RIDGE * len(inputs) * np.eye(len(scale))
        slopes = np.linalg.solve(gram, scaled.T @ (outputs - level))
        return cls(center, slopes / scale[:, None], level)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray((inputs - self.center) @ self.slopes + self.level)


@attrs.frozen(eq=False)
class Bins:
    """Cuts each feature into BINS equal parts, so that a split is found by counting."""

    low: np.ndarray
    width: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        mean, reach = features.mean(axis=0), 4 * features.std(axis=0)
        low = np.maximum(features.min(axis=0), mean - reach)
        high = np.minimum(features.max(axis=0), mean + reach)
        return cls(low, np.where(high > low, (high - low) / BINS, np.float32(np.inf)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(((features - self.low) / self.width).clip(0, BINS - 1), np.uint8)


class Split(NamedTuple):
    feature: int
    last_bin: int  # that goes left
    gain: float

    def goes_left(self, bins: np.ndarray) -> np.ndarray:
        return bins[:, self.feature] <= self.last_bin


def split_gains(bins: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How much each split lowers the squared error of `values` (Breiman et al. 1984, CART).

    Args:
        bins: [N, F], from `Bins`.
        values: [N].

    Returns:
        [F, BINS], for the split after each bin.
    """
    count, width = bins.shape
    if count < 2 or values.min() == values.max():
        return np.zeros((width, BINS))
    cells = (bins + np.arange(width) * BINS).ravel()
    centered = (values - values.mean(dtype=np.float64)).repeat(width)
    left = np.bincount(cells, minlength=width * BINS).reshape(width, BINS).cumsum(axis=1)
    sums = np.bincount(cells, centered, width * BINS).reshape(width, BINS).cumsum(axis=1)
    sizes = left * (count - left)
    return np.asarray(np.divide(count * sums**2, sizes, out=np.zeros_like(sums), where=sizes > 0))


def best_split(gains: np.ndarray) -> Split:
    """Of the bins that tie, as empty ones do, it takes the middle."""
    feature = int(gains.max(axis=1).argmax())
    ties = np.flatnonzero(gains[feature] == gains[feature].max())
    return Split(feature, int(ties[len(ties) // 2]), float(gains[feature].max()))


def split_for_both(
    old_bins: np.ndarray, old_values: np.ndarray, new_bins: np.ndarray, new_values: np.ndarray
) -> Split:
    """The split that best explains the values within each game, whatever lies between the two."""
    old, new = split_gains(old_bins, old_values), split_gains(new_bins, new_values)
    return best_split(old / len(old_values) + new / len(new_values))
