"""Everything that selects one twin."""

from dataclasses import dataclass

FUSED = {"enable_fp_fusion": True}  # it changes bits, so it is not left to Triton's default


@dataclass(frozen=True)
class Config:
    """Tiles are in the problem's frame. Under `swap_ab` the kernel's rows are weight rows and its columns tokens."""

    tile_m: int = 128
    tile_n: int = 128
    tile_k: int = 64
    swap_ab: bool = False
    split_k: int = 1
    warps: int | None = None
    stages: int | None = None
    group_m: int | None = 8  # rows of tiles finished together; None walks the shorter side first, as CUTLASS does
    cache_modifier: str = ""  # on the weights' loads
    cluster: int = 1  # tiles along the kernel's columns that share one load of the rows
    specialised: bool = False  # separate warps load and multiply, where the GPU allows

    @property
    def rows(self) -> int:
        return self.tile_n if self.swap_ab else self.tile_m

    @property
    def columns(self) -> int:
        return self.tile_m if self.swap_ab else self.tile_n

    def group(self, row_tiles: int, column_tiles: int) -> int:
        return self.group_m or (row_tiles if column_tiles > row_tiles else 1)
