"""Reduces many files at once, on this machine or on a Dask cluster, through one Executor interface."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path

from auditor.errors import InputError, printable
from auditor.shapes.reduced import Run
from auditor.shapes.run import Options, reduce_file

Progress = Callable[[str], object]
WORTH_A_POOL_BYTES = 8 << 20  # below this, starting workers takes longer than reading
CONNECT_TIMEOUT_S = 10


def reduce_files(
    paths: Sequence[Path], options: Options, jobs: int | None, cluster: str | None, progress: Progress
) -> list[Run | str]:
    """A Run for each file, in order, or else why it could not be read."""
    if jobs is None:
        size_bytes = sum(path.stat().st_size for path in paths if path.is_file())
        jobs = min(os.cpu_count() or 1, 8) if size_bytes > WORTH_A_POOL_BYTES else 1
    results: dict[Path, Run | str] = {}
    if not cluster and min(jobs, len(paths)) == 1:
        for path in paths:
            progress(f"Reading {path.name} ({len(results) + 1} of {len(paths)})")
            results[path] = _attempt(path, str(path), options)
        return [results[path] for path in paths]
    with _executor(min(jobs, len(paths)), cluster) as executor:
        futures = {executor.submit(_attempt, path.resolve(), str(path), options): path for path in paths}
        for future in as_completed(futures):
            path, error = futures[future], future.exception()
            results[path] = f"{path}: its worker failed: {error!r}" if error else future.result()
            progress(f"Read {len(results)} of {len(paths)} traces")
    return [results[path] for path in paths]


def _attempt(path: Path, shown_as: str, options: Options) -> Run | str:
    try:
        return reduce_file(path, options, shown_as)
    except InputError as error:
        return printable(str(error).replace(str(path), shown_as, 1))
    except MemoryError:
        return f"{shown_as}: out of memory"


@contextmanager
def _executor(jobs: int, cluster: str | None) -> Iterator[Executor]:
    if not cluster:
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
        return
    try:
        from distributed import Client

        client = Client(cluster, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except ImportError:
        raise InputError("--cluster needs Dask: install gemm-dispatch-auditor with its `cluster` extra") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{cluster}: no Dask scheduler there: {error}") from None
    with client:
        yield client.get_executor(pure=False)
