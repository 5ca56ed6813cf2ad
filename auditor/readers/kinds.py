"""Tells what a file is from its first bytes, and for a file that cannot be audited, what to do instead."""

import re
import stat
from enum import Enum, auto
from pathlib import Path

from auditor.errors import InputError
from auditor.readers import files, nsys, nsys_csv, rocprof_csv, rocprof_json, sqlite, tables


class Kind(Enum):
    DATABASE = auto()
    NSYS_REPORT = auto()
    NSYS_CSV = auto()
    ROCPROF_CSV = auto()
    ROCPROF_JSON = auto()
    ROCPROF_V1_JSON = auto()
    KINETO = auto()


class NotATrace(InputError):
    """A well-formed file of another kind, such as a model's config."""


class ByProduct(InputError):
    """A profiler's file that shows that kernels ran, but not in a form that can be audited."""


class Unrecognised(InputError):
    """Only its name can tell whether the file was meant to be a trace."""


_NSIGHT_COMPUTE = "from Nsight Compute, which reruns a few kernels in isolation; capture with `audit record` or nsys"
_BY_SUFFIX = {
    ".qdstrm": "an nsys capture that was never converted; run Nsight Systems' QdstrmImporter on it, then `nsys export`",
    ".pftrace": "a Perfetto trace loses the grid's axes; capture with `rocprofv3 --output-format rocpd` or csv",
    ".xplane.pb": "an XPlane profile from JAX or TensorFlow; run the program under `audit record` instead",
    ".ncu-rep": _NSIGHT_COMPUTE,
}
_TAR_MAGIC_AT = 257


def kind_of(path: Path) -> Kind:
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise Unrecognised("not a regular file; save it to one first")
    try:
        start = files.head(path, 512)
    except files.SeveralFiles as error:
        raise Unrecognised(str(error)) from None
    if start.startswith(sqlite.MAGIC):
        return Kind.DATABASE
    if start.startswith(b"version https://git-lfs."):
        raise Unrecognised("a Git LFS pointer, not the trace itself; run `git lfs pull`")
    for suffix, message in _BY_SUFFIX.items():
        if files.plain_name(path).endswith(suffix):
            raise ByProduct(message)
    if start.startswith(nsys.REPORT_MAGIC):
        return Kind.NSYS_REPORT
    if start[_TAR_MAGIC_AT:].startswith(b"ustar"):
        raise Unrecognised("a tar archive; unpack it, and audit the folder")
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Unrecognised("saved as UTF-16; save it as UTF-8")
    return _kind_of_text(files.head_text(path), path)


def _kind_of_text(text: str, path: Path) -> Kind:
    if not text.strip():
        raise Unrecognised("the file is empty")
    if re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', text):
        return _kind_of_json(text, path)
    if header := tables.find_header(text):
        return _kind_of_csv(header, text, path)
    if text.startswith("\n") and "\0" in text:  # a protocol buffer whose first field repeats
        is_xplane = "/host:" in text or "/device:" in text
        raise Unrecognised(_BY_SUFFIX[".xplane.pb" if is_xplane else ".pftrace"])
    name = files.plain_name(path)
    if name.endswith(".csv") and "\0" not in text and "," in text and text.count("\n") > 1:
        refusal = Unrecognised if re.search("kernel_trace|gpu_trace", name) else NotATrace
        raise refusal("a CSV without a profiler's header: no column is named Kernel_Name, KernelName or GrdX")
    raise Unrecognised("not a trace from nsys, rocprof or the PyTorch profiler")


def _kind_of_json(text: str, path: Path) -> Kind:
    if f'"{rocprof_json.ROOT_KEY}"' in text:
        return Kind.ROCPROF_JSON
    if re.search(r'"(traceEvents|deviceProperties)"\s*:', text) or ".pt.trace." in path.name:
        return Kind.ROCPROF_V1_JSON if '"BeginNs"' in text else Kind.KINETO
    if re.search(r'"cat"\s*:\s*"[kK]ernel"', text):
        raise ByProduct("a bare list of trace events; audit the file that PyTorch's profiler wrote")
    if path.stat().st_size < files.HEAD_BYTES // 2 and not text.rstrip().endswith(("}", "]")):
        raise Unrecognised("JSON that is cut short")
    raise NotATrace("JSON, but neither a PyTorch profile nor rocprof's output")


def _kind_of_csv(header: tables.Header, text: str, path: Path) -> Kind:
    if nsys_csv.matches(header):
        return Kind.NSYS_CSV
    if rocprof_csv.matches(header):
        return Kind.ROCPROF_CSV
    if header.pick("kernel name") and header.pick("process id"):
        raise ByProduct(_NSIGHT_COMPUTE)
    if header.pick("totaldurationns", "instances"):
        # rocprof writes one for each process, so a summary that stands alone is a rank that is missing.
        refusal = ByProduct if files.plain_name(path).endswith(("kernel_stats.csv", ".stats.csv")) else NotATrace
        raise refusal(
            "a summary with no launches; use rocprofv3's --kernel-trace output (_results.db or "
            "_kernel_trace.csv), rocprof's results.csv, or `nsys export --type sqlite`"
        )
    if header.pick("kernel name", "kernel_name") and header.pick("start timestamp", "start_timestamp"):
        raise Unrecognised("kernel launches under a header that rocprof never writes; use the profiler's own file")
    refusal = ByProduct if "LaunchKernel" in text and re.search("hip_(api|runtime)_trace", path.name) else NotATrace
    raise refusal("a CSV with no kernel launches; audit the _kernel_trace.csv beside it")


def may_hold_a_trace(path: Path) -> bool:
    """Whether a file is a trace, whole or not, a part of one, or binary data such as an archive."""
    try:
        kind_of(path)
    except NotATrace:
        return tables.find_header(files.head_text(path)) is not None
    except Unrecognised:
        with path.open("rb") as file:
            return b"\0" in file.read(files.HEAD_BYTES) or path.name.endswith(".sysinfo.txt")
    except InputError:
        pass
    return True
