"""All the groups of an audit, and what each one's facts need to know about the others."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from auditor.columns import intern
from auditor.model.group import Group, Rank
from auditor.model.kernel import Role
from auditor.model.path import Path
from auditor.shapes.reduced import RankRun


def factorise(keys: Iterable[Hashable]) -> np.ndarray:
    """A code for each key. Equal keys share one, and codes count up from 0 as keys first appear."""
    return intern(keys)[0].astype(np.intp)  # wide, since codes are multiplied to pair them


class Kinds(NamedTuple):
    """Groups sorted into kinds, so that a question about a kind is asked once."""

    codes: np.ndarray
    examples: list[Group]

    @classmethod
    def of(cls, groups: Sequence[Group], key: Callable[[Group], Hashable]) -> "Kinds":
        codes = factorise(map(key, groups))
        return cls(codes, [groups[first] for first in np.unique(codes, return_index=True)[1].tolist()])


class Peers:
    """Each array has one element for each group, on every rank."""

    def __init__(self, groups: Sequence[Group], kernel_ns: Mapping[Rank, int], on_one_gpu: bool = False) -> None:
        self.groups, self._kernel_ns, self.on_one_gpu = groups, kernel_ns, on_one_gpu

    @classmethod
    def of(cls, ranks: Sequence[RankRun]) -> "Peers":
        groups = [group for rank in ranks for group in rank.groups]
        communicates = any(kernel.role == Role.COMMUNICATION for rank in ranks for kernel in rank.others)
        return cls(groups, {rank.rank: rank.kernel_ns for rank in ranks}, on_one_gpu=not communicates)

    def at(self, rows: np.ndarray) -> list[Group]:
        groups = self.groups
        return [groups[row] for row in rows.tolist()]

    @cached_property
    def launches(self) -> np.ndarray:
        return np.array([group.launches for group in self.groups], np.int64)

    @cached_property
    def time_ns(self) -> np.ndarray:
        return np.array([group.time_ns for group in self.groups], np.int64)

    @cached_property
    def total_ns(self) -> np.ndarray:
        return np.array([group.total_ns for group in self.groups], np.int64)

    @cached_property
    def by_scope(self) -> Kinds:
        """Alike in all that `applies_to` reads."""
        return Kinds.of(self.groups, lambda group: (group.rank.gpu, group.path.family, group.gemm.dtype))

    @cached_property
    def by_path(self) -> Kinds:
        """Alike in all that a named path describes."""

        def key(group: Group) -> Hashable:
            gemm = group.gemm
            return group.rank.gpu, group.path, gemm.w, gemm.x, gemm.out, gemm.layout, gemm.grouped

        return Kinds.of(self.groups, key)

    @cached_property
    def path_codes(self) -> np.ndarray:
        """Equal where the same code ran."""
        distinct: dict[tuple[str, str], list[Path]] = defaultdict(list)

        def first_alike(path: Path) -> Path:
            others = distinct[path.family, path.label]
            found = next((other for other in others if other.same_code(path)), None)
            if found is None:
                others.append(path)
            return found or path

        return factorise(first_alike(group.path) for group in self.by_path.examples)[self.by_path.codes]

    @cached_property
    def weight_codes(self) -> np.ndarray:
        """Equal for one weight on one kind of GPU, and -1 where the weight is unknown."""
        weights = [group.weight for group in self.groups]
        codes = factorise(zip((group.rank.gpu for group in self.groups), weights, strict=True))
        return np.where([bool(weight) for weight in weights], codes, -1)

    @cached_property
    def shape_codes(self) -> np.ndarray:
        """As `weight_codes`, for a weight at one M."""
        sizes = [group.shape.hull.m.value for group in self.groups]
        layouts = (group.gemm.layout for group in self.groups)
        codes = factorise(zip(self.weight_codes.tolist(), sizes, layouts, strict=True))
        return np.where((self.weight_codes >= 0) & np.array(sizes, bool), codes, -1)

    def time_shares(self) -> np.ndarray:
        """The share of its rank's kernel time that each group's path takes."""
        ranks = [group.rank for group in self.groups]
        codes = factorise(zip(ranks, self.path_codes.tolist(), strict=True))
        return np.bincount(codes, self.total_ns)[codes] / [max(self._kernel_ns[rank], 1) for rank in ranks]

    def slowdowns(self) -> np.ndarray:
        """Time over that of the fastest launches of the same shape; NaN where the shape is unknown."""
        mean_ns, codes = self.total_ns / self.launches, self.shape_codes
        best_ns = np.full(len(codes) + 1, np.inf)
        np.minimum.at(best_ns, codes, mean_ns)
        return np.where((codes >= 0) & (best_ns[codes] > 0), mean_ns / best_ns[codes], np.nan)

    def path_counts(self, codes: np.ndarray) -> np.ndarray:
        """How many paths the groups with each code took; 0 where the code is -1."""
        pairs = np.unique(np.stack([codes + 1, self.path_codes]), axis=1)
        return np.where(codes >= 0, np.bincount(pairs[0])[codes + 1], 0)
