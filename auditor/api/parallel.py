"""Reduces many files at once, on this machine or on a Dask cluster, through one Executor interface."""

import gc
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from auditor.errors import InputError
from auditor.model.bounds import cdiv
from auditor.readers import read_trace
from auditor.readers.copies import Identity
from auditor.shapes.reduced import Run
from auditor.shapes.run import Options, reduce_trace

Progress = Callable[[str], object]
MAX_JOBS = 8
WORTH_A_POOL_S = 1.5  # saved; a worker takes about a second to start
WORTH_A_POOL_BYTES = 128 << 20  # about that second's reading
WARM_UP_S = 0.3  # that the first file spends on imports and caches
CONNECT_TIMEOUT_S = 10


class Reduced(NamedTuple):
    run: Run
    identity: Identity


def reduce_files(
    names: Mapping[Path, str], options: Options, jobs: int | None, cluster: str | None, progress: Progress
) -> dict[Path, Reduced | str]:
    """For each file, in order, its Run under the given name, or else why it could not be read."""
    results: dict[Path, Reduced | str] = {}
    workers, began = min(jobs or min(os.cpu_count() or 1, MAX_JOBS), len(names)), time.monotonic()
    is_large = sum(os.path.getsize(path) for path in names if os.path.isfile(path)) > WORTH_A_POOL_BYTES
    for path, name in names.items():
        left = len(names) - len(results)
        each_s = max(time.monotonic() - began - WARM_UP_S, 0) / len(results) if results else 0
        saved_s = each_s * (left - cdiv(left, workers))
        if cluster or (min(workers, left) > 1 and (jobs or is_large or saved_s > WORTH_A_POOL_S)):
            break
        progress(f"Reading {path.name} ({len(results) + 1} of {len(names)})")
        results[path] = _attempt(path, name, options)
    if rest := [path for path in names if path not in results]:
        with _executor(min(workers, len(rest)), cluster) as executor:
            futures = {executor.submit(_attempt, path.absolute(), names[path], options): path for path in rest}
            for future in as_completed(futures):
                error = future.exception()
                results[futures[future]] = f"its worker failed: {error!r}" if error else future.result()
                progress(f"Read {len(results)} of {len(names)} traces")
    return {path: results[path] for path in names}


def _attempt(path: Path, name: str, options: Options) -> Reduced | str:
    try:
        trace = read_trace(path, options.captures)
        return Reduced(reduce_trace(trace, name, options), Identity.of(trace))
    except InputError as error:
        return str(error).removeprefix(f"{path}: ")
    except MemoryError:
        return "out of memory"


@contextmanager
def _executor(jobs: int, cluster: str | None) -> Iterator[Executor]:
    if not cluster:
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(jobs, context, initializer=gc.disable)  # as `collector_paused` does here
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
