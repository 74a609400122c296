"""A table's rows as the blocks that fitting sums over."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dirichlearn.blockwise import RowsInMemory
from dirichlearn.engines.linear.encoding import LinearEncoding
from dirichlearn.features import Features
from dirichlearn.parallel import even_blocks, parallel_map
from dirichlearn.targets import Targets


def block_rows(encoding: LinearEncoding, classes: int) -> int:
    """Small enough to stay in cache, yet large beside the (width, K) sums that each block returns."""
    size = min(2**15 // classes, 8192)
    if encoding.is_sparse:
        return max(size, min(2 * encoding.width, 2**21 // classes), 512)
    return max(min(size, 2**19 // encoding.width), 512)


def encoded(
    encoding: LinearEncoding, features: Features, targets: Targets, whole_groups: bool = False
) -> RowsInMemory:
    size = block_rows(encoding, targets.n_classes)
    pieces: Sequence[Any] = even_blocks(len(targets), size)
    if whole_groups and targets.groups is not None:
        order = np.argsort(targets.groups, kind="stable")
        groups = targets.groups[order]
        starts = np.unique(np.searchsorted(groups, groups[::size]))
        pieces = [order[start:end] for start, end in pairwise([*starts, len(order)])]
    return RowsInMemory(
        list(parallel_map(lambda at: (encoding.matrix(features.take(at)), targets.take(at)), pieces))
    )
