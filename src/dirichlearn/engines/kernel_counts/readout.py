"""From kernel-weighted counts S to class probabilities:

    p_c  proportional to  (prior_c + w_c S_c) * (1 + S_c / (A f_c)) ^ (sharpness - 1)

with A the prior's total and f the classes' frequencies. At a sharpness of 1 this is the published formula.
Averaging over neighbours flattens probabilities, and a larger sharpness undoes that by raising each class's
local excess over its frequency to a power. Without counts, p is the prior's mean at any sharpness.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.kernel_counts.sums import CountedRows
from dirichlearn.stored import Stored
from dirichlearn.targets import Targets, probabilities


class Score(NamedTuple):
    """Minus the weighted log-likelihood of some rows, and its gradients."""

    loss: float
    by_counts: Array  # (q, K)
    by_logs: Array  # (2 + K,): in the logs of the sharpness, the precision and the prior


@dataclass(frozen=True, eq=False)
class CountReadout(Stored):
    prior: Array  # (K,) concentrations
    frequencies: Array  # (K,)
    sharpness: float = 1.0
    precision: float = np.inf  # of rows round these probabilities

    def mean(self, counts: Array, class_weights: Array | float = 1.0) -> Array:
        concentration = self.prior + class_weights * counts
        if self.sharpness == 1:
            return concentration / concentration.sum(axis=1, keepdims=True)
        lift = np.log1p(counts / (self.prior.sum() * self.frequencies))
        mean = probabilities(np.log(concentration) + (self.sharpness - 1) * lift)
        return mean / mean.sum(axis=1, keepdims=True)

    def score(self, counts: Array, targets: Targets, weights: Array) -> Score:
        total = self.prior.sum()
        concentration, expected = self.prior + counts, total * self.frequencies
        lift, power = np.log1p(counts / expected), self.sharpness - 1
        fit = targets.derivatives(np.log(concentration) + power * lift, np.log(self.precision), order=1)
        by_logits = fit.gradient * -weights[:, None]
        by_concentration, by_lift = by_logits / concentration, by_logits * power / (expected + counts)
        by_prior = self.prior * (by_concentration.sum(axis=0) - np.vdot(by_lift, counts) / total)
        scalars = self.sharpness * np.vdot(by_logits, lift), -weights @ fit.precision_gradient
        return Score(
            float(-weights @ fit.value), by_concentration + by_lift, np.concatenate([scalars, by_prior])
        )


def smoothed_frequencies(rows: CountedRows) -> Array:
    """(K,): each class's part of all counts, with half an observation added to each class."""
    totals = rows.class_totals + 0.5 * min(1.0, rows.mass.sum() / min(len(rows), rows.targets.n_classes))
    return totals / totals.sum()
