"""Python runs this at start-up in a recorded program. Once torch is imported, it marks operators with their sizes.

`emit_nvtx` would do the same, but it initialises CUDA, after which a server can no longer fork its workers.
It may run under any Python, so it uses the standard library alone.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any


def _mark_operators() -> None:
    try:
        from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig
        from torch.autograd import _enable_profiler

        _enable_profiler(
            ProfilerConfig(ProfilerState.NVTX, True, False, False, False, False, _ExperimentalConfig()), set()
        )
    except Exception as error:
        print(f"audit: this PyTorch cannot mark its operators, so fewer shapes will be known: {error}", file=sys.stderr)


class _AfterTorch:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        specs = (
            finder.find_spec(name, path, target) for finder in sys.meta_path if not isinstance(finder, _AfterTorch)
        )
        spec: Any = next(filter(None, specs), None)
        if spec and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_mark(module: Any) -> None:
                execute(module)
                _mark_operators()

            spec.loader.exec_module = execute_and_mark
        return spec


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if os.path.abspath(entry) != here])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, _AfterTorch())
_run_hidden_sitecustomize()
