"""The order in which workgroups take tiles, which decides what stays in L2."""

import triton
import triton.language as tl


@triton.jit
def tile_at(index: tl.tensor, row_tiles: tl.tensor, column_tiles: tl.tensor, group: tl.tensor) -> tl.tuple:
    """Walk down `group` rows of tiles, then move one column right."""
    first_row = index // (group * column_tiles) * group
    height = min(row_tiles - first_row, group)
    within = index % (group * column_tiles)
    return first_row + within % height, within // height
