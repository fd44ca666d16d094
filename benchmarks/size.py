"""How much of each part a run of the benchmark measures."""

import math
from dataclasses import dataclass

FULL_ATTEMPTS = 600  # The published rates have at least this many.
QUICK_SHARE = 0.05  # With this share of everything, all parts together take under an hour on two cores.


@dataclass(frozen=True)
class Size:
    attempts: int = FULL_ATTEMPTS
    """For each success rate on a table, at least."""
    share: float = 1.0
    """Of every other count, and of the time that a policy trains for."""

    def of(self, full_count: int) -> int:
        """This run's share of a count. It is at least two, which an interval needs."""
        return max(2, math.ceil(self.share * full_count))
