"""Numbers on their way to a summary."""

import enum
from typing import NamedTuple


class Aggregation(enum.IntEnum):
    """How the values since the last summary become one. The numbers are Unity's."""

    MEAN = 0
    LATEST = 1
    SUM = 2
    HISTOGRAM = 3


class Statistic(NamedTuple):
    tag: str
    value: float
    aggregation: Aggregation = Aggregation.MEAN
