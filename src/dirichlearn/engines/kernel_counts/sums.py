"""Kernel-weighted sums over the training rows, a tile at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.kernels import Kernel
from dirichlearn.parallel import blocks
from dirichlearn.stored import Stored
from dirichlearn.targets import Targets

TILE_ROWS = 1024
TILE_CELLS = 2**17


def worth(targets: Targets, precision: float | None) -> Array:
    """(n,): the independent observations that one copy of each row stands for.

    N overdispersed draws have the variance of N (P + 1) / (N + P) independent ones. Without a precision, rows
    count as they were given: N for counts, 1 for shares.
    """
    if precision is None:
        return targets.totals if targets.kind == "counts" else np.ones(len(targets))
    return (precision + 1) / (1 + precision / targets.totals)


@dataclass(frozen=True, eq=False)
class CountedRows(Stored):
    """Training rows. Row j adds k(x, x_j) * mass_j * shares_j to the concentrations at x."""

    points: Array  # (n, d) encoded features
    targets: Targets
    mass: Array  # (n,): weight times worth

    @classmethod
    def of(cls, points: Array, targets: Targets, precision: float | None) -> Self:
        return cls(points, targets, targets.weights * worth(targets, precision))

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.points[rows], self.targets.take(rows), self.mass[rows])

    def joined(self, other: Self) -> Self:
        return type(self)(
            np.concatenate([self.points, other.points]),
            self.targets.followed_by(other.targets),
            np.concatenate([self.mass, other.mass]),
        )

    @property
    def counts(self) -> Array:
        return self.targets.shares * self.mass[:, None]

    @property
    def class_totals(self) -> Array:
        return np.sum([self.take(rows).counts.sum(0) for rows in blocks(len(self), 16 * TILE_ROWS)], axis=0)

    @property
    def families(self) -> Array:
        """(n,): rows with the same number are left out together."""
        return self.targets.rows if self.targets.groups is None else self.targets.groups


class Queries(NamedTuple):
    """Where sums are wanted. Training rows of a query's own family count only by the fraction `kept`."""

    embedded: Sequence[Array]  # one (q, r) array for each term of the kernel
    zoom: Array  # (q,): a factor on each query's squared distances
    families: Array | None = None
    kept: Array | None = None

    @classmethod
    def at(cls, kernel: Kernel, points: Array, zoom: Array) -> "Queries":
        return cls(embed(kernel, points), zoom)

    @classmethod
    def left_out(cls, kernel: Kernel, rows: CountedRows, zoom: Array) -> "Queries":
        """Training rows, each blind to itself and to its group."""
        kept = 1 - rows.targets.held_out / rows.targets.weights
        return cls(embed(kernel, rows.points), zoom, rows.families, kept)

    def take(self, rows: Array | slice) -> "Queries":
        embedded = [points[rows] for points in self.embedded]
        if self.families is None or self.kept is None:
            return Queries(embedded, self.zoom[rows])
        return Queries(embedded, self.zoom[rows], self.families[rows], self.kept[rows])


class Sums(NamedTuple):
    counts: Array  # (q, K): sum over j of k_j * mass_j * shares_j
    squares: Array  # (q,): sum over j of k_j^2 * mass_j

    @property
    def effective_size(self) -> Array:
        """(q,): the observations of equal weight whose mean would have the same variance."""
        mass = self.counts.sum(axis=1)
        return mass * (mass / np.maximum(self.squares, 1e-300))

    def add(self, where: Array | slice, kernel: Kernel, queries: Queries, rows: CountedRows) -> None:
        """Add the exact contribution of a few rows to the queries, which stand at `where`."""
        embedded, counts = embed(kernel, rows.points), rows.counts
        places = np.arange(len(self.squares))[where]
        related = np.flatnonzero([] if queries.families is None else np.isin(rows.families, queries.families))
        for block in blocks(len(places), query_rows(TILE_CELLS, rows)):
            part = queries.take(block)
            values = similarity(kernel, part, embedded)
            kin = values[:, related]
            if len(related) and part.families is not None and part.kept is not None:
                own = part.families[:, None] == rows.families[related]
                values[:, related] = np.where(own, kin * part.kept[:, None], kin)
            self.counts[places[block]] += values @ counts
            kin *= values[:, related]
            np.square(values, out=values)
            values[:, related] = kin
            self.squares[places[block]] += values @ rows.mass


def query_rows(cells: int, rows: CountedRows) -> int:
    """Queries to a block: those that fill `cells`, but enough to repay the preparing of wide rows."""
    return max(cells // len(rows), min(rows.points.shape[1], 512))


def embed(kernel: Kernel, points: Array) -> list[Array]:
    return [term.embed(points) for term in kernel.terms]


def similarity(kernel: Kernel, queries: Queries, embedded: Sequence[Array]) -> Array:
    """(q, n): the kernel between queries and embedded rows."""
    first, *rest = (
        term.between(left, right, zoom=queries.zoom)
        for term, left, right in zip(kernel.terms, queries.embedded, embedded, strict=True)
    )
    return sum(rest, first)


def exact_sums(kernel: Kernel, queries: Queries, rows: CountedRows) -> Sums:
    size = len(queries.zoom)
    sums = Sums(np.zeros((size, rows.targets.n_classes)), np.zeros(size))
    for tile in blocks(len(rows), TILE_ROWS):
        sums.add(slice(None), kernel, queries, rows.take(tile))
    return sums


def strongest(
    kernel: Kernel, queries: Queries, rows: CountedRows, mass: Array, count: int
) -> tuple[Array, Array]:
    """The (q, count) rows with the largest kernel times `mass`, and those products, largest first."""
    size = len(queries.zoom)
    places, weights = np.empty((size, 0), dtype=np.intp), np.empty((size, 0))
    for tile in blocks(len(rows), max(4 * TILE_ROWS, count)):
        values = similarity(kernel, queries, embed(kernel, rows.points[tile])) * mass[tile]
        numbers = np.broadcast_to(np.arange(tile.start, tile.stop), values.shape)
        places, weights = np.hstack([places, numbers]), np.hstack([weights, values])
        best = np.argpartition(weights, -min(count, weights.shape[1]), axis=1)[:, -count:]
        places, weights = np.take_along_axis(places, best, 1), np.take_along_axis(weights, best, 1)
    order = np.lexsort((rows.targets.rows[places], -weights))
    return np.take_along_axis(places, order, 1), np.take_along_axis(weights, order, 1)
