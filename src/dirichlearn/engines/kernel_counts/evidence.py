"""Evidence for a model whose concentrations have an arbitrary scale.

Scaling the prior and the kernel together changes no probability, so leave-one-out cannot tell what their
total is worth. But at any scale, a mean with weights k over rows worth m has the variance of

    n = (sum k m)^2 / sum k^2 m

observations. Smoothing adds a squared bias, which at the best bandwidth is a multiple of that variance, and
which stays when rows are added under the same kernel. And n stays large far from all rows, where it must not
count. So

    error    = gain * (1 / n + bias / min(n, fitted_size))
    evidence = prior + (1 + 1 / error) * sum k m / (sum k m + sparse_mass)
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.kernel_counts.readout import CountReadout
from dirichlearn.engines.kernel_counts.sums import CountedRows, Sums
from dirichlearn.kernels import Kernel
from dirichlearn.stored import Stored

LEARNED_PRIOR_WORTH = 0.25


@dataclass(frozen=True, eq=False)
class EffectiveEvidence(Stored):
    prior: float  # what the prior alone is worth
    gain: float  # what sharpening, and rows that repeat their group, do to a variance
    bias: float
    fitted_size: float  # an n that few training rows exceeded
    sparse_mass: float  # the sum k m that nearly all training rows exceed

    @classmethod
    def fit(cls, kernel: Kernel, readout: CountReadout, rows: CountedRows, sums: Sums, learned: bool) -> Self:
        """From the leave-one-out `sums` of some rows. A prior that was not `learned` is taken at its word."""
        total = float(readout.prior.sum())
        masses = np.sort(sums.counts.sum(axis=1))
        sparse = max(masses[len(masses) // 20], min(total, masses[len(masses) // 2]), 1e-6 * total)
        # The bias grows with the dimension. The constants come from simulations with known probabilities.
        bias = np.clip(0.9 * _dimension(kernel.terms[0].embed(rows.points)) - 1, 0.5, 3.0)
        gain = readout.sharpness * max(readout.sharpness, 1.0)
        size = np.sort(sums.effective_size)[len(masses) * 9 // 10]
        prior = LEARNED_PRIOR_WORTH if learned else total
        return cls(prior, gain, float(bias), max(float(size), 1.0), float(sparse))

    def __call__(self, sums: Sums) -> Array:
        mass, size = sums.counts.sum(axis=1), sums.effective_size
        inflation = self.gain * (1 + self.bias * np.maximum(size / self.fitted_size, 1.0))
        return self.prior + (1 + size / inflation) * mass / (mass + self.sparse_mass)


def _dimension(points: Array) -> float:
    """How many directions the points spread in: (sum s)^2 / sum s^2 over their principal deviations s."""
    centred = points[:256] - points[:256].mean(axis=0)
    deviations = np.linalg.svd(centred, compute_uv=False)
    return float(deviations.sum() ** 2 / np.sum(deviations**2)) if deviations.any() else 1.0
