"""A GPU, as far as a trace describes it."""

import re
from dataclasses import dataclass


def parse_arch(text: str) -> str:
    """`SM120`, `sm_120a` and `gfx950:sramecc+` as `sm120` and `gfx950`; empty if it is no architecture."""
    match = re.fullmatch(r"(sm)[_-]?(\d{2,3})[af]?|(gfx\d{2,3}[\da-fx])(:.*)?", text.strip().lower())
    return (match[3] or match[1] + match[2]) if match else ""


@dataclass(frozen=True)
class Gpu:
    name: str = ""
    arch: str = ""
    sms: int = 0
    warp_size: int = 0

    @classmethod
    def of(cls, name: str, arch: str, sms: int = 0) -> "Gpu":
        arch = parse_arch(arch)
        return cls(
            name, arch, max(int(sms), 0), 64 if arch.startswith("gfx9") else 32 if arch or "NVIDIA" in name else 0
        )

    def __str__(self) -> str:
        return f"{self.name} ({self.arch})" if self.name and self.arch else self.name or self.arch or "unnamed GPU"
