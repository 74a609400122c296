"""A fitted kernel-counts model: the training rows, and how to weigh them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.base import Posterior
from dirichlearn.engines.kernel_counts.bandwidth import LocalBandwidth
from dirichlearn.engines.kernel_counts.cells import MergedCells
from dirichlearn.engines.kernel_counts.evidence import EffectiveEvidence
from dirichlearn.engines.kernel_counts.readout import CountReadout, smoothed_frequencies
from dirichlearn.engines.kernel_counts.sums import CountedRows, Queries, Sums, exact_sums, strongest
from dirichlearn.engines.latent import FADING_FROM
from dirichlearn.engines.widening import Widening
from dirichlearn.features import Design, Features
from dirichlearn.kernels import Kernel
from dirichlearn.parallel import blocks, parallel_map
from dirichlearn.prediction import Prediction
from dirichlearn.targets import Targets


class Neighbours(NamedTuple):
    """For each of q queries, the training rows that gave it the most evidence, strongest first."""

    rows: Array  # (q, count) positions in the user's table
    classes: Array  # (q, count): the class that each gave the most to
    weights: Array  # (q, count): what each added to the concentrations
    totals: Array  # (q,): the sum of the concentrations, with the prior and all rows


@dataclass(frozen=True, eq=False)
class KernelCountsPosterior(Posterior):
    design: Design
    kernel: Kernel
    rows: CountedRows
    readout: CountReadout
    row_precision: float | None = None  # sets what a row is worth; None takes rows as given
    balanced: bool = False  # whether the published class weights apply
    bandwidth: LocalBandwidth | None = None
    evidence: EffectiveEvidence | None = None  # None: the sum of the concentrations
    cells: MergedCells | None = None  # None: sums are exact
    approximation_error: float = 0.0  # mean total variation from the exact probabilities, measured in `fit`
    widening: Widening = field(default_factory=Widening)

    block_rows: ClassVar[int] = 16384

    @property
    def class_weights(self) -> Array:
        """(K,): 1, or (N - N_c) / N."""
        if not self.balanced:
            return np.ones(self.rows.targets.n_classes)
        totals = self.rows.class_totals if self.cells is None else self.cells.counts.sum(axis=0)
        return 1 - totals / totals.sum()

    def predict(self, features: Features) -> Prediction:
        counts, squares = self.sums(self._queries(features))
        heeded, strict = self._reach(features, self._heed), self._reach(features, 1.0)
        prediction = self.from_sums(Sums(counts * heeded[:, None], squares * heeded))
        if self.evidence is None:
            return prediction
        evidence = self.evidence(Sums(counts * strict[:, None], squares * strict))
        return self.widening(Prediction.from_evidence(prediction.mean, evidence, prediction.precision))

    def split(self, features: Features) -> list[Features]:
        """Blocks are large for cells, each of which costs a call, and small enough to share out otherwise."""
        width = self.rows.points.shape[1] + 4 * self.rows.targets.n_classes
        size = min(self.block_rows if self.cells else 1024, max(2**23 // width, 64))
        return [features.take(rows) for rows in blocks(len(features), size)]

    def from_sums(self, sums: Sums) -> Prediction:
        weights = self.class_weights
        total = self.readout.prior.sum() + sums.counts @ weights
        evidence = total if self.evidence is None else self.evidence(sums)
        return Prediction.from_evidence(
            self.readout.mean(sums.counts, weights), evidence, self.readout.precision
        )

    def sums(self, queries: Queries) -> Sums:
        if self.cells is None:
            return exact_sums(self.kernel, queries, self.rows)
        return self.cells.sums(self.kernel, queries, self.rows)

    def zoom(self, points: Array) -> Array:
        return np.ones(len(points)) if self.bandwidth is None else self.bandwidth.zoom(points)

    def left_out(self, rows: CountedRows) -> Sums:
        """The sums at some of the training rows, each without itself."""
        queries = Queries.left_out(self.kernel, rows, self.zoom(rows.points))
        pieces = blocks(len(rows), self.block_rows if self.cells else 512)
        parts = parallel_map(self.sums, map(queries.take, pieces))
        return Sums(*map(np.concatenate, zip(*parts, strict=True)))

    def neighbours(self, features: Features, count: int) -> Neighbours:
        """Always exact, also where predictions merge far rows."""
        weights = self.class_weights
        mass = self.rows.mass
        if self.balanced:
            mass = np.concatenate([self.rows.take(b).counts @ weights for b in blocks(len(mass), 16384)])

        def listed(block: slice) -> Neighbours:
            part = features.take(block)
            queries, reach = self._queries(part), self._reach(part, self._heed)
            places, values = strongest(self.kernel, queries, self.rows, mass, count)
            totals = exact_sums(self.kernel, queries, self.rows).counts @ weights
            found = self.rows.targets.take(places.ravel())
            return Neighbours(
                found.rows.reshape(places.shape),
                found.shares.argmax(axis=1).reshape(places.shape),
                values * reach[:, None],
                totals * reach + self.readout.prior.sum(),
            )

        parts = parallel_map(listed, blocks(len(features), 128))
        return Neighbours(*map(np.concatenate, zip(*parts, strict=True)))

    def with_rows(self, features: Features, targets: Targets) -> Self:
        """The same model with more rows. Only what is counted from the rows changes."""
        new = CountedRows.of(self.design.matrix(features), targets, self.row_precision)
        if self.cells is None:
            cells, rows = None, self.rows.joined(new)
        else:
            cells, rows = self.cells.extended(self.kernel, self.rows, new)
        return replace(
            self,
            design=self.design.covering(features),
            rows=rows,
            cells=cells,
            widening=self.widening.grown(rows.mass.sum() / self.rows.mass.sum()),
            readout=replace(self.readout, frequencies=smoothed_frequencies(rows)),
        )

    def _queries(self, features: Features) -> Queries:
        points = (self.design.matrix if self.evidence is None else self.design.matrix_within_reach)(features)
        return Queries.at(self.kernel, points, self.zoom(points))

    def _reach(self, features: Features, importance: Array | float) -> Array:
        """(q,): a factor on the counts that falls from 1 to 0 between one and two widths outside the data.

        A wide kernel would otherwise hold at any distance. For evidence every feature counts; for the mean,
        each by how much the kernel heeds it, until it is very far out.
        """
        if self.evidence is None:
            return np.ones(len(features))
        excess = np.maximum(
            self.design.outside(features, importance) - 0.25, self.design.outside(features) - FADING_FROM
        )
        return np.exp(-(np.clip(excess, 0.0, 3.5) ** 4))

    @cached_property
    def _heed(self) -> Array:
        """For each number, the squared length of its range in the kernel's metric, over the longest."""
        spans = np.zeros((len(self.design.low), self.rows.points.shape[1]))
        np.fill_diagonal(spans, self.design.high - self.design.low)
        lengths = np.sum(self.kernel.terms[0].embed(spans) ** 2, axis=1)
        return lengths / np.max(lengths, initial=1e-300)
