"""What the grid of a CUTLASS 3 kernel shows of M and N. K is in no grid."""

import math
from typing import NamedTuple

from auditor.model.bounds import Bounds, Box, Shape, divisors
from auditor.model.gpu import Gpu
from auditor.model.signature import Signature

SATURATED_SHARE = 0.85  # clusters leave a few SMs of a full persistent grid unused
MOST_PERSISTENT_WORKGROUPS = 4096  # far more than any GPU has SMs


class Frame(NamedTuple):
    """A tile and a cluster as the kernel sees them: under swapAB its rows are weight rows."""

    rows: int  # of one workgroup, so half the tile where two SMs share it
    columns: int
    cluster_rows: int
    cluster_columns: int
    swap_ab: bool

    def box(self, rows: Bounds, columns: Bounds) -> Box:
        return Box(m=columns, n=rows) if self.swap_ab else Box(m=rows, n=columns)

    def row_bounds(self, workgroups: int) -> Bounds:
        return Bounds.tiles(workgroups, self.rows, self.cluster_rows)

    def column_bounds(self, workgroups: int) -> Bounds:
        return Bounds.tiles(workgroups, self.columns, self.cluster_columns)

    def shape(self, counts: list[tuple[int, int]]) -> Shape:
        """The sizes behind any of these (row, column) counts of workgroups, which are rounded up to whole clusters."""
        boxes = (
            self.box(self.row_bounds(rows), self.column_bounds(columns))
            for rows, columns in counts
            if rows > 0 and columns > 0 and rows % self.cluster_rows == 0 and columns % self.cluster_columns == 0
        )
        return Shape.any_of("grid", boxes)


def plain(frame: Frame, launch: Signature, gpu: Gpu) -> Shape:
    """SM90's kernels that are not persistent launch one workgroup a tile, with the rows along x."""
    return frame.shape([launch.grid[:2]])


def sorted_axes(frame: Frame, launch: Signature, gpu: Gpu) -> Shape:
    """SM100 and SM120 launch one workgroup a tile, but sort the two counts, so either axis may be M."""
    x, y = launch.grid[0] // frame.cluster_rows, launch.grid[1] // frame.cluster_columns
    return frame.shape([(a * frame.cluster_rows, b * frame.cluster_columns) for a, b in ((x, y), (y, x))])


def persistent(frame: Frame, launch: Signature, gpu: Gpu) -> Shape:
    """SM90 launches a workgroup a tile until the GPU is full, along x if columns outnumber rows and else along y."""
    total = launch.workgroups
    if not gpu.sms or not 0 < total <= MOST_PERSISTENT_WORKGROUPS:
        return Shape()
    wide, tall = launch.grid[1] == frame.cluster_columns, launch.grid[0] == frame.cluster_rows
    if total < SATURATED_SHARE * gpu.sms:
        counts = [(rows, total // rows) for rows in divisors(total)]
        return frame.shape([(rows, columns) for rows, columns in counts if (wide if columns > rows else tall)])
    longer_side = math.isqrt(total - 1) + 1
    boxes = []
    if wide:
        boxes.append(frame.box(Bounds(), Bounds(frame.column_bounds(longer_side).low)))
    if tall:
        boxes.append(frame.box(Bounds(frame.row_bounds(longer_side).low), Bounds()))
    return Shape.any_of("grid", boxes)
