"""The likelihood as a quadratic in the logits of some rows, in single precision."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.distributions.likelihood import row_sums
from dirichlearn.engines.latent import own_curvature
from dirichlearn.targets import Targets

Order = Literal["F", "C"]


class Slopes(NamedTuple):
    """All but `mean` are times the rows' weights and a common factor."""

    mean: Array
    gradient: Array
    information: Array
    curvature: Array  # see `own_curvature`
    total: Array  # (n,): of the information

    @classmethod
    def at(cls, logits: Array, pieces: list[Targets], precision: float, factor: float, order: Order) -> Self:
        """The targets come in pieces that stay in cache."""
        start = 0
        tables: list[Any] = [np.empty(logits.shape, np.float32, order) for _ in range(4)]
        total = np.empty(len(logits), np.float32)
        for targets in pieces:
            rows = slice(start, start := start + len(targets))
            at = targets.derivatives(logits[rows].astype(float, order=order), np.log(precision), order=1)
            weights = (factor * targets.weights).astype(np.float32)[:, None]
            mean, gradient, information, curvature = (table[rows] for table in tables)
            mean[...], gradient[...] = at.mean, at.gradient
            information[...] = targets.information(at.mean, precision)
            gradient *= weights
            information *= weights
            total[rows] = row_sums(information)
            curvature[...] = own_curvature(information, mean)
        return cls._make([*tables, total])

    def along(self, v: Array) -> tuple[Array, Array]:
        """The loss's slope in the direction v, and its curvature sum_k I_k (v_k - p'v)^2."""
        centre, information = self.mean @ v, self.information
        curvature = information @ v**2 + centre * (centre * self.total - 2 * (information @ v))
        return -(self.gradient @ v), np.maximum(curvature, 1e-7 * self.total)
