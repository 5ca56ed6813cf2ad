"""The kernel that a library chose, apart from the problem that it was given."""

from dataclasses import dataclass, fields
from typing import Any

UNRECOGNISED = "unrecognised"  # the family of a kernel that looks like a GEMM and is not understood


@dataclass(frozen=True)
class Path:
    """The choice that a library made for one GEMM. None means that the launch does not show it.

    Tiles are in the problem's frame, whatever the library calls them: `tile_m` covers tokens, `tile_n` weight rows.
    """

    family: str
    label: str
    math: str | None = None  # tensor or simt
    tile_m: int | None = None
    tile_n: int | None = None
    tile_k: int | None = None
    cluster_m: int | None = None
    cluster_n: int | None = None
    swap_ab: bool | None = None
    split_k: int | None = None
    stream_k: bool | None = None
    warps: int | None = None
    stages: int | None = None
    group_m: int | None = None  # tile order: this many rows of tiles are finished together
    align: int | None = None  # in elements
    cache_modifier: str | None = None
    cms: bool | None = None
    shared_bytes: int | None = None  # tells apart the builds of a kernel whose name shows no settings

    def known(self) -> dict[str, Any]:
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}

    def same_code(self, other: "Path") -> bool:
        """Whether two launches took one path, though one capture may show settings that the other does not."""
        ours, theirs = self.known(), other.known()
        return all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())
