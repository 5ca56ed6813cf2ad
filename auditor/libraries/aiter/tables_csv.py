"""aiter's `*_tuned_gemm.csv` and `*tuned_fmoe.csv`, which name a kernel for each shape."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path as File
from typing import Any, ClassVar, NamedTuple

from auditor.errors import InputError, read_text
from auditor.libraries import number_type
from auditor.libraries.tuning import Audited, Choice, Entry, Reader, expert_layer, pieces
from auditor.libraries.tuning_files import MAX_TABLE_BYTES, two_tables
from auditor.model.bounds import Bounds, cdiv
from auditor.model.group import Group
from auditor.model.numbers import NumberType

CK, CK_TILE, ASSEMBLY, FLYDSL = "ck", "ck-tile", "aiter-asm", "flydsl"
MAX_SIZES = 1024  # of M, that are looked up one by one
TOKEN_TIERS = (32768, 131072)  # above the first, experts' tokens are rounded down to one of these
_GEMM_KIND = re.compile(r"(a4w4_blockscale|a8w8(?:_blockscale)?(?:_bpreshuffle)?|bf16)_tuned_gemm")
# Each pattern's numbers are the tile. CK's names give the threads before it.
_KERNELS = (
    (CK_TILE, re.compile(r"cktile_(?:\d+(?:x\d+){3,}_)?(\d+)x(\d+)x(\d+)_|cktile")),
    (CK, re.compile(r"^(?:a\dw\d|moe_ck)\w*?_\d+x(\d+)x(\d+)x(\d+)_")),
    (ASSEMBLY, re.compile(r"aiter.*?_(\d+)x(\d+)(?:[E_]|$)|aiter")),
    (FLYDSL, re.compile(r"^flydsl\w*?_t?(\d+)x(\d+)x(\d+)|^flydsl")),
    ("another", re.compile(r"^(?:opus_|triton$|native$|auto$|sol\d)")),
)


class Row(NamedTuple):
    file: File
    line: int
    options: dict[str, str]  # the rest of its key: the GPU, the types and so on
    kernels: tuple[str, ...]

    def is_for(self, group: Group) -> bool:
        """False only where the launch shows that the row is for another GPU or other types."""
        gpu, gemm, options = group.rank.gpu, group.gemm, self.options
        if gpu.arch and options.get("gfx", "") not in ("", "0", gpu.arch):
            return False
        if gpu.sms and options.get("cu_num", "") not in ("", str(gpu.sms)):
            return False
        if gemm.bias is not None and options.get("bias", "").lower() == str(not gemm.bias).lower():
            return False
        per_block = options.get("q_type", "").endswith(("x128", "x32"))
        if gemm.w.scaling and "q_type" in options and per_block != (gemm.w.scaling == "block"):
            return False
        return _may_be(gemm.w.type, options.get("q_dtype_w", ""))


def _may_be(shown: NumberType | None, written: str) -> bool:
    listed = number_type(written.removeprefix("torch."))
    return not shown or not listed or listed.name in (shown.name, shown.kind_of)


class _Csv(Reader):
    OWN_FOLDERS = re.compile("model_configs")
    SIZES: ClassVar[tuple[str, ...]]  # the columns that hold the shape, with M first
    KERNELS: ClassVar[tuple[str, ...]]
    OPTIONS: ClassVar[tuple[str, ...]]

    def __init__(self, files: Sequence[File], audited: Audited) -> None:
        super().__init__(files, audited)
        # By kind of table and the other sizes, then by M.
        self._rows: dict[tuple[str, tuple[int, ...]], dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
        self._kinds = set(map(self._kind, files))
        self._doubted: set[str] = set()  # the kinds that have a row which was not read, or two rows for one shape
        for file in files:
            errors = len(self.faults.errors)
            try:
                self._read(file)
            except InputError as error:
                self.faults.errors.append(str(error))
            except csv.Error as error:
                self.faults.errors.append(f"{file}: {error}")
            if len(self.faults.errors) > errors:
                self._doubted.add(self._kind(file))

    def _kind(self, file: File) -> str:
        return ""

    def _read(self, file: File) -> None:
        """Stops at the first fault."""
        kind = self._kind(file)
        for line, cells in _records(file, (*self.SIZES, *self.KERNELS)):
            try:
                m, *sizes = (int(cells[name.lower()]) for name in self.SIZES)
                kernels = tuple(cells[name.lower()] for name in self.KERNELS)
            except (KeyError, ValueError):
                needs = f"whole numbers for {', '.join(self.SIZES)}, and a {self.KERNELS[-1]}"
                raise InputError(f"{file}:{line}: needs {needs}") from None
            if cells.get("_tag") == "flydsl_fallback":  # aiter drops these rows
                continue
            row = Row(file, line, {name: cells[name] for name in self.OPTIONS if name in cells}, kernels)
            rows = self._rows[kind, tuple(sizes)][m]
            same = next((other for other in rows if other.options == row.options), None)
            if not same:
                rows.append(row)
            elif same.kernels != kernels and not self._keeps_first(same, row):
                raise InputError(two_tables(f"{same.file}:{same.line}", f"{file}:{line}"))

    def _keeps_first(self, first: Row, second: Row) -> bool:
        return False

    def _find(self, group: Group, kind: str, sizes: tuple[int, ...], tries: Sequence[int]) -> list[Row]:
        """The rows for the first M of `tries` that has any."""
        by_m = self._rows.get((kind, sizes), {})
        return next(filter(None, ([row for row in by_m.get(m, ()) if row.is_for(group)] for m in tries)), [])


def _records(file: File, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells by column name in lower case."""
    lines = read_text(file, MAX_TABLE_BYTES).splitlines()
    start = next((number for number, line in enumerate(lines) if "kernelname" in line.lower()), None)
    if start is None:
        raise InputError(f"{file}: no header with {', '.join(required)}")
    reader = csv.reader(lines[start:], delimiter=max(",;\t", key=lines[start].count), strict=True)
    header = [name.strip().lower() for name in next(reader)]
    if absent := [name for name in required if header.count(name.lower()) != 1]:
        raise InputError(f"{file}:{start + 1}: the header needs one column called {absent[0]}")
    for row in reader:
        cells = [cell.strip().removesuffix(".0") for cell in row]  # pandas writes a column with gaps as floats
        if any(cells[len(header) :]):
            raise InputError(f"{file}:{start + reader.line_num}: has more cells than the header")
        if any(cells):
            yield start + reader.line_num, dict(zip(header, cells, strict=False))


@cache
def _described(kernel: str) -> tuple[str, dict[str, Any]]:
    """The family and the tile of a kernel that a row names. The family is empty if the name is not known."""
    for family, pattern in _KERNELS:
        if found := pattern.search(kernel):
            tile = zip(("tile_m", "tile_n", "tile_k"), found.groups(), strict=False)
            return family, {name: int(size) for name, size in tile if size}
    return "", {}


def _choice(group: Group, kernel: str) -> Choice:
    family, tile = _described(kernel)
    if not family:  # a row with no kernel leaves it to aiter's heuristics
        return Choice({})
    if family != group.path.family:
        return Choice(tile, fits=False)
    return Choice(tile, fits=None if tile else True)


class GemmCsv(_Csv):
    FILE_NAME = re.compile(rf"{_GEMM_KIND.pattern}[^/]*\.csv$")
    SIZES, KERNELS = ("M", "N", "K"), ("kernelName",)
    OPTIONS = ("gfx", "cu_num", "q_dtype_w", "bias", "dtype", "outdtype", "scaleab", "bpreshuffle")

    def _kind(self, file: File) -> str:
        found = _GEMM_KIND.search(file.name)
        assert found
        return found[1]

    def _kind_of(self, group: Group) -> str | None:
        """None where the launch does not show its types."""
        w = group.gemm.w
        if w.type and w.type.unit == "fp4":
            return "a4w4_blockscale"
        if w.type and w.type.bits > 8:
            return w.type.name.replace("fp16", "bf16")  # the two share a table
        if not w.type and not w.scaling:
            return None
        kind = "a8w8_blockscale" if w.scaling == "block" else "a8w8"
        return f"{kind}_bpreshuffle" if group.gemm.layout == "preshuffled" else kind

    def covers(self, group: Group) -> bool:
        is_ours = group.path.family in (CK, CK_TILE, ASSEMBLY) and not group.gemm.grouped
        return is_ours and bool(self._kinds) and self._kind_of(group) in (*self._kinds, None)

    def entries(self, group: Group, m: Bounds, n: int, k: int) -> list[Entry]:
        kind = self._kind_of(group)
        if not kind or kind in self._doubted:
            return []
        missing = Entry(missing=f"a row of {kind}_tuned_gemm.csv for N={n}, K={k}")
        if (kind, (n, k)) not in self._rows:
            return [missing]
        if m.high - m.low > MAX_SIZES:
            return []
        found = (self._find(group, kind, (n, k), _paddings(size, n)) for size in range(m.low, m.high + 1, m.step))
        kernels = dict.fromkeys(tuple(row.kernels[0] for row in rows) for rows in found)
        return [Entry([_choice(group, name) for name in names]) if names else missing for names in kernels]


def _paddings(m: int, n: int) -> tuple[int, int, int]:
    """aiter tries M as it is, then rounded up finely, then to a power of two."""
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    return m, cdiv(m, step) * step, 8192 if m > 8192 and n > 4096 else _power_of_two(m)


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


class ExpertCsv(_Csv):
    FILE_NAME = re.compile(r"(?<!un)tuned_fmoe[^/]*\.csv$")
    SIZES, KERNELS = ("token", "model_dim", "inter_dim", "expert", "topk"), ("kernelName1", "kernelName2")
    OPTIONS = (
        *("gfx", "cu_num", "act_type", "dtype", "q_dtype_a", "q_dtype_w", "q_type"),
        *("use_g1u1", "doweight_stage1", "_tag"),
    )

    def _keeps_first(self, first: Row, second: Row) -> bool:
        """As aiter does within a file. It refuses to merge two files that share a shape."""
        if first.file == second.file:
            self.faults.remarks.append(f"{second.file}:{second.line}: aiter takes line {first.line} in its place")
        return first.file == second.file

    def covers(self, group: Group) -> bool:
        return bool(self.files and group.gemm.grouped) and group.path.family in (CK, CK_TILE, ASSEMBLY, FLYDSL)

    def entries(self, group: Group, m: Bounds, n: int, k: int) -> list[Entry]:
        layer = expert_layer(group, n, k, self.expert_weights)
        if not layer or self._doubted:
            return self.unsized_entries(group)
        sizes = (layer.hidden, layer.width, layer.experts, layer.top_k)
        # An engine may run the shared expert as one more routed expert, which every token chooses.
        with_shared = (layer.hidden, layer.width, layer.experts + 1, layer.top_k + 1)
        starts = [*(2**power + 1 for power in range(TOKEN_TIERS[0].bit_length() - 1)), *TOKEN_TIERS]
        entries = []
        for piece in pieces(m, (start * layer.top_k for start in starts)):
            tries = _token_keys(max(piece.low // layer.top_k, 1))
            if rows := self._find(group, "", sizes, tries) or self._find(group, "", with_shared, tries):
                entries.append(Entry([_expert_choice(group, row, layer.is_output) for row in rows]))
            else:
                key = ", ".join(f"{name}={size}" for name, size in zip(self.SIZES, (tries[0], *sizes), strict=True))
                entries.append(Entry(missing=f"a row of tuned_fmoe.csv for {key}"))
        return entries

    def unsized_entries(self, group: Group) -> list[Entry]:
        """Whatever its sizes, a launch ran untuned if no row for its step's tokens names its kernel."""
        if self._doubted or not (group.step and group.step.tokens):
            return []
        tries, n = _token_keys(group.step.tokens), group.shape.hull.n
        choices = []
        for _, sizes in self._rows:
            hidden, width, *_ = sizes
            stages = [
                is_output for is_output, rows in ((False, 2 * width), (False, width), (True, hidden)) if n.admits(rows)
            ]
            choices += [
                _expert_choice(group, row, each) for row in self._find(group, "", sizes, tries) for each in stages
            ]
        if any(choice.taken_by(group.path) is not False for choice in choices):
            return []
        wanted = f"a row of tuned_fmoe.csv for token={tries[0]} and this model's experts"
        return [Entry(missing=wanted), *([Entry(choices, unused=wanted)] if choices else [])]


def _token_keys(tokens: int) -> list[int]:
    return [tier for tier in reversed(TOKEN_TIERS) if tier <= tokens] or [_power_of_two(tokens)]


def _expert_choice(group: Group, row: Row, is_output: bool) -> Choice:
    first, second = row.kernels
    if is_output and first.startswith("_ZN5aiter") and "stage1" not in first:  # one kernel runs the whole MLP
        return _choice(group, first)
    choice = _choice(group, second if is_output else first)
    # FP4 kernels count K in bytes in some names and in values in others.
    return Choice(choice.settings | {"tile_k": None}, choice.fits) if choice.settings else choice
