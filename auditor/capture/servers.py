"""Reads the model and its parallel sizes from the command line of an inference server or benchmark."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple


class Served(NamedTuple):
    models: tuple[str, ...] = ()  # the model, then its draft
    tp: int | None = None  # None leaves it to the trace, as for `ep`
    ep: int | None = None


class _Options:
    """A program's arguments, as `--name value` or `--name=value`. The last of a name counts."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self._values: dict[str, str] = {}
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word.startswith("-"):
                name, equals, value = word.partition("=")
                self._values[name.replace("_", "-")] = value if equals else following

    def has(self, *names: str) -> bool:
        return any(name in self._values for name in names)

    def text(self, *names: str) -> str:
        return next((self._values[name] for name in names if name in self._values), "")

    def count(self, *names: str) -> int | None:
        return int(text) if re.fullmatch("[1-9][0-9]{0,5}", text := self.text(*names)) else None

    def after(self, subcommand: str) -> str:
        """The word that follows a subcommand such as `serve`, unless it is an option."""
        is_given = len(self.words) > 1 and self.words[0] == subcommand and not self.words[1].startswith("-")
        return self.words[1] if is_given else ""


def served_by(command: Sequence[str]) -> Served:
    """The server may follow a launcher such as `env`, `python -m`, `torchrun` or `uv run`."""
    for at, word in enumerate(command):
        for pattern, read in _SERVERS.items():
            if re.fullmatch(pattern, PurePath(word).name):
                served = read(_Options(command[at + 1 :]))
                return served._replace(models=tuple(filter(None, served.models)))
    return Served()


def _vllm(options: _Options) -> Served:
    model = options.text("--hf-config-path") or options.after("serve") or options.text("--model")
    draft = options.text("--speculative-config.model")
    with suppress(ValueError, TypeError, KeyError):
        draft = json.loads(options.text("--speculative-config", "-sc"))["model"]
    tp, dp = options.count("--tensor-parallel-size", "-tp"), options.count("--data-parallel-size", "-dp")
    models = model, draft if isinstance(draft, str) else ""
    if options.has("--enable-expert-parallel", "-ep"):
        return Served(models, tp, (tp or 1) * (dp or 1) if tp or dp else None)
    return Served(models, tp)


def _sglang(options: _Options) -> Served:
    model = options.text("--model-path", "--model") or options.after("serve")
    models = model, options.text("--speculative-draft-model-path", "--speculative-draft-model")
    if options.has("--enable-dp-attention"):  # attention is then split among fewer ranks than --tp says
        return Served(models)
    tp = options.count("--tp-size", "--tensor-parallel-size", "--tp")
    return Served(models, tp, options.count("--ep-size", "--expert-parallel-size", "--ep"))


def _tensorrt_llm(options: _Options) -> Served:
    first = "".join(options.words[:1])
    model = options.text("--model", "-m") or options.after("serve") or ("" if first.startswith("-") else first)
    return Served((model,), options.count("--tp-size", "--tp"), options.count("--ep-size", "--ep"))


def _llama_cpp(options: _Options) -> Served:
    models = options.text("-m", "--model").split(",")  # llama-bench takes a list
    return Served((*models, options.text("-md", "--model-draft")))


_SERVERS = {
    r"vllm|vllm\.entrypoints\..+": _vllm,
    r"sglang|sglang\.(launch_server|bench_one_batch|bench_offline_throughput)": _sglang,
    r"trtllm-(serve|bench)": _tensorrt_llm,
    r"llama-(server|bench|cli|batched-bench|perplexity|completion|speculative)": _llama_cpp,
}
