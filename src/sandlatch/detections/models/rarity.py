"""How many of a cohort's workloads have each trait.

It counts workloads and never events, and leaves out the one that asks, so no amount of repetition by one workload makes
a trait normal. It does badly against many that collude: COMMON workloads can make anything normal.
"""

import math

from sandlatch.detections.capped import forget_before, remember
from sandlatch.schemas.config.models import MAX_WARM_UP_WORKLOADS
from sandlatch.schemas.objects import Shape
from sandlatch.schemas.times import DAY

COMMON = 32
"""A trait that this many workloads have is normal in a cohort of any size, so their ids need not be kept."""
MAX_TRAITS = 16_384
"""Of common traits, and again of the others."""
MEMORY_NS = 7 * DAY


class Holders(Shape, array_like=True):
    last_ns: int
    workloads: list[int]


class Rarity(Shape):
    workloads: list[int] = []
    """The first that taught it, which is enough to tell a small cohort from a large one."""
    common: dict[str, int] = {}
    """When each was last seen, oldest first."""
    uncommon: dict[str, Holders] = {}
    evicted: int = 0

    def others(self, trait: str, workload: int) -> int:
        """How many other workloads have it, up to COMMON."""
        holders = self.uncommon.get(trait)
        if holders is None:
            return COMMON if trait in self.common else 0
        return len(holders.workloads) - (workload in holders.workloads)

    def surprises(self) -> list[float]:
        """By the number of other holders: 1 for none, falling to 0 for a tenth of the cohort."""
        enough = min(max(len(self.workloads) / 10, 3), COMMON)
        return [max(0.0, 1 - math.log1p(others) / math.log1p(enough)) for others in range(COMMON + 1)]

    def enrol(self, workload: int) -> None:
        if len(self.workloads) < MAX_WARM_UP_WORKLOADS and workload not in self.workloads:
            self.workloads.append(workload)

    def learn(self, trait: str, workload: int, time_ns: int) -> bool:
        """Returns whether this workload is a new holder."""
        if trait in self.common:
            remember(self.common, trait, time_ns, MAX_TRAITS)
            return False
        holders = self.uncommon.pop(trait, None) or Holders(time_ns, [])
        holders.last_ns = time_ns
        if is_new := workload not in holders.workloads:
            holders.workloads.append(workload)
        if len(holders.workloads) >= COMMON:
            self.evicted += remember(self.common, trait, time_ns, MAX_TRAITS)
        else:
            self.evicted += remember(self.uncommon, trait, holders, MAX_TRAITS)
        return is_new

    def expire(self, time_ns: int) -> None:
        forget_before(self.common, time_ns - MEMORY_NS)
        while self.uncommon and self.uncommon[oldest := next(iter(self.uncommon))].last_ns < time_ns - MEMORY_NS:
            del self.uncommon[oldest]
