"""Formulas run in pieces small enough for their working arrays to stay in cache."""

from collections.abc import Callable, Sequence

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.parallel import blocks, own_threads, parallel_map

# Just under 128 KiB of floats, above which the C library maps fresh memory for each array.
BLOCK = 16_000
_SORTED_AT_ONCE = 1 << 17

# glibc gives free memory back to the system beyond twice the largest array yet freed (mallopt(3)). Until that
# exceeds the working arrays of a block, here or in an engine, each block faults its pages in anew.
np.empty(2**21)


def in_blocks(formula: Callable[..., Sequence[Array]], *arrays: Array, block: int = BLOCK) -> Sequence[Array]:
    """`formula(*arrays)`, at most `block` rows at a time, for a formula that treats each row alone."""
    size = len(arrays[0])
    if size <= block:
        return formula(*arrays)
    results: list[Array] = []
    for start in range(0, size, block):
        part = slice(start, start + block)
        pieces = formula(*(array[part] for array in arrays))
        results = results or [np.empty((size, *piece.shape[1:]), piece.dtype) for piece in pieces]
        for result, piece in zip(results, pieces, strict=True):
            result[part] = piece
    return results


def on_all_cores(formula: Callable[..., Sequence[Array]], *arrays: Array) -> list[Array]:
    """`in_blocks` for a long formula that sorts its cells, with the blocks shared among the cores."""
    pieces = blocks(max(len(arrays[0]), 1), _SORTED_AT_ONCE)
    with own_threads():
        parts = list(parallel_map(lambda rows: formula(*(array[rows] for array in arrays)), pieces))
    return [np.concatenate(part) for part in zip(*parts, strict=True)]
