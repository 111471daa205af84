"""What stands in for a behavior's save while its only checkpoints are ML-Agents'."""

from collections.abc import Mapping
from pathlib import Path

import attrs


@attrs.frozen(kw_only=True)
class Handover:
    """Where `mlagents-learn` left a behavior.

    Attributes:
        path: Its .pt file.
        reward: Per episode, own and group reward together, in the last summary.
        statistics: Each TensorBoard tag's last value by that step. They hold what the file lacks.
    """

    path: Path
    step: int
    reward: float | None = None
    statistics: Mapping[str, float] = attrs.field(factory=dict)
