"""The order in which workgroups take tiles, which decides what stays in L2."""

import triton


@triton.jit
def tile_at(index, row_tiles, column_tiles, group):
    """Walk down `group` rows of tiles, then move one column right."""
    first_row = index // (group * column_tiles) * group
    height = min(row_tiles - first_row, group)
    within = index % (group * column_tiles)
    return first_row + within % height, within // height
