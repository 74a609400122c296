"""The covariance of the coefficients: whole, or one of two smaller forms in which classes are independent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from dirichlearn._typing import Array
from dirichlearn.engines.latent import log_odds_variance
from dirichlearn.engines.linear.grams import dense
from dirichlearn.features.table import as_slice
from dirichlearn.parallel import blocks
from dirichlearn.stored import Stored

_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class WholeCovariance(Stored):
    matrix: Array  # (outputs, width, outputs, width); zero for coefficients that are held fixed

    def log_odds_variance(self, x: Any, mean: Array) -> Array:
        """(n, K): Var(f_k - p'f) / (1 - p_k)^2, the variance of each class's log odds to first order."""
        classes, width = mean.shape[1], x.shape[1]
        first = int(not self.matrix[0, 0, 0, 0])  # a reference class has no variance
        among = self.matrix[first:classes, :, first:classes]
        own = np.concatenate([among[k, :, k] for k in range(len(among))], axis=1)
        flat = among.reshape(len(among) * width, -1)
        # The top class keeps a little room below 1, or the difference would lose every digit.
        top = np.arange(len(mean)), mean.argmax(axis=1)
        mean = mean.copy()
        mean[top] = 0.0
        rest = mean.sum(axis=1, keepdims=True)
        mean *= np.maximum(rest, 1e-4) / rest
        mean[top] = 1 - mean.sum(axis=1)
        result, pooled_variance = np.zeros_like(mean), np.empty((len(mean), 1))
        for rows in blocks(len(mean), max(_CELLS // len(flat), 64)):
            z, p = dense(x[rows]), mean[rows, first:]
            shape = len(z), len(among), width
            pooled = (p[:, :, None] * z[:, None]).reshape(len(z), -1) @ flat
            shared = np.einsum("nkj,nj->nk", pooled.reshape(shape), z)
            alone = np.einsum("nkj,nj->nk", (z @ own).reshape(shape), z)
            result[rows, first:] = alone - 2 * shared
            pooled_variance[rows] = np.sum(p * shared, axis=1, keepdims=True)
        return np.maximum(result + pooled_variance, 0.0) / (1 - mean) ** 2

    def variance_along(self, slopes: Array) -> Array:
        """(m,): the variances of m linear functions of the classes' coefficients, given as (m, K, width)."""
        classes = slopes.shape[1]
        flat = slopes.reshape(len(slopes), -1)
        return np.sum(flat @ self.matrix[:classes, :, :classes].reshape(flat.shape[1], -1) * flat, axis=1)


class ClasswiseCovariance(Stored, ABC):
    """A covariance for each class's coefficients, and none between classes."""

    @abstractmethod
    def times(self, vectors: Array) -> Array:
        """Each class's covariance times its column of the (width, K) array."""

    @abstractmethod
    def logit_variance(self, x: Any, classes: slice = slice(None)) -> Array:
        """(n, K): the variance of x' b_k."""

    @abstractmethod
    def diagonal(self) -> Array:
        """(width, K): variances whose sum over the columns of one penalty is their part of the trace."""

    def log_odds_variance(self, x: Any, mean: Array) -> Array:
        return log_odds_variance(mean, self.logit_variance(x))

    def variance_along(self, slopes: Array) -> Array:
        each = [self.logit_variance(slopes[:, k], slice(k, k + 1))[:, 0] for k in range(slopes.shape[1])]
        return np.sum(each, axis=0)


@dataclass(frozen=True, eq=False)
class BlockCovariance(ClasswiseCovariance):
    matrices: Array  # (K, width, width)

    @classmethod
    def invert(cls, grams: Array, ridge: Array) -> Self:
        """`grams` may hold one matrix for two classes, whose curvatures are equal."""
        each = np.arange(len(ridge))
        grams = grams.copy()
        grams[:, each, each] += ridge + 1e-12 * grams[:, each, each] + 1e-100
        inverse = np.linalg.inv(grams)
        return cls(np.repeat(inverse, 2, axis=0) if len(grams) == 1 else inverse)

    def times(self, vectors: Array) -> Array:
        return (self.matrices @ vectors.T[:, :, None])[:, :, 0].T

    def logit_variance(self, x: Any, classes: slice = slice(None)) -> Array:
        z = dense(x)
        each = [np.einsum("nj,nj->n", x @ matrix, z) for matrix in self.matrices[classes]]
        return np.maximum(np.column_stack(each), 0.0)

    def diagonal(self) -> Array:
        return np.diagonal(self.matrices, axis1=1, axis2=2).T


@dataclass(frozen=True, eq=False)
class Rotation(Stored):
    """Turns some columns to their principal axes, and leaves the rest alone."""

    columns: Array
    axes: Array
    idle: int = 0  # the first axes, along which no row lies

    @cached_property
    def _single_axes(self) -> Array:
        return self.axes.astype(np.float32)

    def of_rows(self, x: Any, roughly: bool = False) -> Any:
        """`roughly` takes the product in single precision."""
        if not len(self.columns):
            return x
        columns, axes = as_slice(self.columns), self._single_axes if roughly else self.axes
        turned = dense(x[:, columns]).astype(axes.dtype, copy=False) @ axes
        if not sparse.issparse(x):
            x = x.copy()
            x[:, columns] = turned
            return x
        others = np.setdiff1d(np.arange(x.shape[1]), self.columns)
        joined = sparse.hstack([sparse.csr_array(turned), x[:, others]], format="csr")
        return joined[:, np.argsort(np.concatenate([self.columns, others]))]

    @cached_property
    def used(self) -> Array:
        """The axes that are not idle."""
        return np.ascontiguousarray(self.axes[:, self.idle :])


@dataclass(frozen=True, eq=False)
class DiagonalCovariance(ClasswiseCovariance):
    """Independent coefficients, once the columns are rotated and centred on each class's own informative rows.

    The rotation is shared and each class has its own variances along it (George et al. 2018, arXiv 1806.03884).
    """

    rotation: Rotation
    centres: Array  # (width, K); 0 for the intercept
    variances: Array  # (width, K)

    @classmethod
    def invert(
        cls, rotation: Rotation, first: Array, second: Array, ridge: Array, loose: Array, rows: Array
    ) -> Self:
        """From each class's sums of z and z^2 over about `rows` informative rows.

        Columns that no rotation has decorrelated, the `loose` ones, cannot all be learned from fewer rows than
        there are of them. Their curvature h is cut to r h with 1 / r = 1 + sum(h / (r h + ridge)) / rows, which
        is what a random matrix of that shape gives (the Marchenko-Pastur equation).
        """
        centres = first / (first[0] + ridge[0] + 1e-100)
        centres[0] = centres[rotation.columns[: rotation.idle]] = 0.0
        curvature = np.maximum(second - centres * first, 0.0)
        floor = ridge[:, None] + 1e-12 * second + 1e-100
        if len(loose):
            part, ratio = curvature[loose] / floor[loose], np.ones(len(rows))
            for _ in range(8):
                ratio = 1 / (1 + np.sum(part / (ratio * part + 1), axis=0) / rows)
            curvature[loose] *= ratio
        return cls(rotation, centres, 1 / (curvature + floor))

    def times(self, vectors: Array) -> Array:
        """The idle axes all have the prior's variance, so they are never turned to."""
        rotation, turned = self.rotation, vectors.copy()
        columns, used = as_slice(rotation.columns), as_slice(rotation.columns[rotation.idle :])
        turned[used] = rotation.used.T @ vectors[columns]
        result = (turned - self.centres * turned[0]) * self.variances
        result[0] -= np.einsum("jk,jk->k", self.centres, result)
        if not rotation.idle:
            result[columns] = rotation.used @ result[used]
            return result
        prior = self.variances[rotation.columns[0]]
        result[columns] = rotation.used @ (result[used] - prior * turned[used]) + prior * vectors[columns]
        return result

    def logit_variance(self, x: Any, classes: slice = slice(None)) -> Array:
        """The sum over j of (z_j - z_0 centre_j)^2 variance_j, multiplied out so that z may be sparse."""
        z, one = self.rotation.of_rows(x), dense(x[:, [0]])
        centres, variances = self.centres[:, classes], self.variances[:, classes]
        pull = centres * variances
        return np.maximum(
            (z * z) @ variances + one * (one * np.sum(centres * pull, axis=0) - 2 * (z @ pull)), 0
        )

    def diagonal(self) -> Array:
        return self.variances
