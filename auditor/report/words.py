"""Numbers and names as a reader wants them."""

from collections import defaultdict
from collections.abc import Iterable

from auditor.libraries import path_name as path_name
from auditor.model.bounds import Bounds
from auditor.model.path import UNRECOGNISED, Path

MAX_SETTINGS = 2  # after a path's name


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("ch") else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def figure(value: float, sign: str = "") -> str:
    """At least three significant digits, down to a thousandth."""
    decimals = 0 if not value else sum(abs(value) < limit for limit in (100, 10, 1))
    return f"{value:{sign},.{decimals}f}"


def duration(time_ns: float, sign: str = "") -> str:
    unit, unit_ns = ("us", 1e3) if abs(time_ns) < 1e6 else ("ms", 1e6) if abs(time_ns) < 1e11 else ("s", 1e9)
    return f"{figure(time_ns / unit_ns, sign)} {unit}"


def us(time_ns: float | None) -> str:
    """A cell of a column in microseconds. Empty where there is no time."""
    return figure(time_ns / 1e3) if time_ns else ""


def two_digits(value: float) -> str:
    """An estimate, down to a thousandth."""
    return f"{round(float(f'{value:.2g}'), 3):,.10g}"


def rough(time_ns: float) -> str:
    """An estimate, to two significant digits."""
    time_ns = float(f"{time_ns:.2g}")
    unit, unit_ns = ("us", 1e3) if time_ns < 1e6 else ("ms", 1e6) if time_ns < 1e9 else ("s", 1e9)
    return f"{time_ns / unit_ns:,g} {unit}"


def share(part: float, whole: float) -> str:
    """Never rounds to 0% or 100% what is neither."""
    percent = 100 * part / whole if whole else 0
    return "<1%" if 0 < percent < 1 else ">99%" if 99 < percent < 100 else f"{percent:.0f}%"


def sizes(bounds: Bounds) -> str:
    if bounds.value:
        return str(bounds.low)
    return f"{bounds.low}..{bounds.high}" if bounds.bounded else "?"


def library_name(family: str) -> str:
    """A family's name starts with its library's."""
    return "?" if family == UNRECOGNISED else family.split("-")[0]


def distinct_names(paths: Iterable[Path]) -> dict[Path, str]:
    """Each path's name, with the settings that tell it from any other path of that name."""
    by_name = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_name[path_name(path)].append(path)
    names = {}
    for name, alike in by_name.items():
        settings = [path.known() for path in alike]
        keys = dict.fromkeys(key for each in settings for key in each)
        differing = [key for key in keys if len({each[key] for each in settings if key in each}) > 1][:MAX_SETTINGS]
        for path, own in zip(alike, settings, strict=True):
            names[path] = " ".join([name, *(f"{key}={own[key]}" for key in differing if key in own)])
    return names
