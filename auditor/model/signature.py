"""What a profiler records of a launch, apart from its time."""

from typing import NamedTuple

Dim3 = tuple[int, int, int]
UNKNOWN: Dim3 = (0, 0, 0)


class Signature(NamedTuple):
    """A kernel with its launch geometry. A file that multiplies the axes together gives (product, 0, 0)."""

    name: str
    grid: Dim3 = UNKNOWN
    block: Dim3 = UNKNOWN
    shared_bytes: int | None = None  # dynamic shared memory a workgroup

    @property
    def has_axes(self) -> bool:
        return self.grid[1] > 0

    @property
    def workgroups(self) -> int:
        return self.grid[0] * max(self.grid[1], 1) * max(self.grid[2], 1)

    @property
    def threads(self) -> int:
        return self.block[0] * max(self.block[1], 1) * max(self.block[2], 1)
