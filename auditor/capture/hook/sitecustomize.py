"""Python runs this at start-up in a recorded program. Once torch is imported, it marks operators with their sizes.

`emit_nvtx` would do the same, but it initialises CUDA, after which a server can no longer fork its workers.

A mark asks each tensor for its sizes as plain integers. Asked of the fake tensors on which a compiler traces, that
turns a symbolic size into a constant. So marks pause while torch.compile compiles. Any other tracer, such as
torch.export or vLLM's ahead-of-time compiler, may come back to its fake tensors at any time, and ends them for good.

This may run under any Python, so it uses the standard library alone.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any


class _Marks:
    """PyTorch's NVTX profiler. It sees the thread that started it, and the backward passes that this thread runs."""

    def __init__(self) -> None:
        self._owner: threading.Thread | None = None
        self._compiles = threading.local()  # `depth` counts the compiles that a thread is inside
        self._has_ended = False

    def start(self, torch: Any) -> None:
        self._autograd = torch._C._autograd
        self._mark_this_thread = self._autograd._enable_record_function
        for method in ("__init__", "__enter__"):
            _call_before(torch._subclasses.fake_tensor.FakeTensorMode, method, self._before_fake_tensors)
        for function in ("_prepare_profiler", "_enable_profiler"):  # a thread can run only one profiler
            _call_before(torch.autograd.profiler, function, self.stop)
        api = torch._C._profiler
        record_shapes, others = True, (False, False, False, False)
        config = api.ProfilerConfig(api.ProfilerState.NVTX, record_shapes, *others, api._ExperimentalConfig())
        self._autograd._enable_profiler(config, set())
        self._owner = threading.current_thread()
        atexit.register(self.stop)

    def stop(self) -> None:
        if self._owner is threading.current_thread():
            self._owner = None
            with suppress(RuntimeError):
                self._autograd._disable_profiler()
            self._mark_this_thread(True)

    def pause_for_compiles(self, callback_module: Any) -> None:
        """Dynamo runs each compile inside `install_callbacks`. Its callbacks would not do: a reset clears them."""
        handler = callback_module.callback_handler
        install: Any = getattr(handler, "install_callbacks", None)

        @contextmanager
        def install_and_resume(*arguments: Any) -> Iterator[None]:
            depth = getattr(self._compiles, "depth", 0)
            self._compiles.depth = depth + 1
            if "CUDAGRAPH" not in str(arguments[:1]):  # recording a graph runs real tensors, whose sizes are wanted
                self._before_fake_tensors()
            try:
                with install(*arguments):
                    yield
            finally:
                self._compiles.depth = depth
                if depth == 0 and self._is_marking() and not self._has_ended:
                    self._mark_this_thread(True)

        if install:
            handler.install_callbacks = install_and_resume

    def _before_fake_tensors(self) -> None:
        if self._is_marking():
            self._mark_this_thread(False)
            if not getattr(self._compiles, "depth", 0):
                self._has_ended = True

    def _is_marking(self) -> bool:
        return self._owner is not None and self._autograd._profiler_type().name == "NVTX"


def _call_before(owner: Any, name: str, before: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*arguments: Any, **keywords: Any) -> Any:
        before()
        return original(*arguments, **keywords)

    setattr(owner, name, both)


class _AfterImport:
    """Calls a function with a module, as soon as that has been imported."""

    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self._name, self._then = name, then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_call(module: Any) -> None:
                execute(module)
                try:
                    self._then(module)
                except Exception as error:
                    print(f"audit: this PyTorch cannot mark its operators with sizes: {error}", file=sys.stderr)

            spec.loader.exec_module = execute_and_call
        return spec


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if os.path.abspath(entry) != here])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


_marks = _Marks()
sys.meta_path[:0] = [
    _AfterImport("torch", _marks.start),
    _AfterImport("torch._dynamo.callback", _marks.pause_for_compiles),
]
_run_hidden_sitecustomize()
