"""Second derivatives of the loss: the exact Hessian, or an approximation for each class apart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from dirichlearn._typing import Array
from dirichlearn.blockwise import Rows, Sums
from dirichlearn.engines.linear.covariance import (
    BlockCovariance,
    ClasswiseCovariance,
    DiagonalCovariance,
    Rotation,
    WholeCovariance,
)
from dirichlearn.engines.linear.encoding import LinearEncoding
from dirichlearn.engines.linear.grams import Grams, dense, scaled_rows, unpack
from dirichlearn.engines.linear.likelihood import Form, Local, class_information, packed_hessian
from dirichlearn.engines.linear.objective import Objective, Point
from dirichlearn.features.table import as_slice
from dirichlearn.targets import Targets

_BLOCK_CELLS = 2_000_000  # of K matrices, width by width
_BLOCK_WIDTH = 400
_BLOCK_WORK = 2e10
_ROTATED, _AXES_ROWS = 1_500, 20_000


def estimated(objective: Objective) -> Array:
    """(outputs, width): the coefficients that Newton's method solves for. A softmax's first class is held."""
    mask = objective.free.T.copy()
    mask[0] = objective.form == "common"
    return mask


class Exact:
    """The observed information."""

    exact = True

    def order(self, form: Form) -> int:
        return 2

    def block(self, objective: Objective, x: Any, targets: Targets, outputs: Array, found: Local) -> Sums:
        return {"hessian": packed_hessian(x, targets.weights, found, int(objective.form != "common"))}

    def inverse(self, objective: Objective, point: Point) -> Callable[[Array], Array]:
        factor, mask = self._factor(objective, point), estimated(objective)

        def solve(gradient: Array) -> Array:
            step = np.zeros_like(gradient)
            step.T[mask] = lapack.dpotrs(factor, gradient.T[mask], lower=True)[0]
            return objective.centred(step)

        return solve

    def covariance(self, objective: Objective, point: Point) -> Array:
        """The inverse Hessian, over the `estimated` coefficients."""
        lower = np.tril(lapack.dpotri(self._factor(objective, point), lower=True, overwrite_c=True)[0])
        return lower + np.tril(lower, -1).T

    def _factor(self, objective: Objective, point: Point) -> Array:
        """The Cholesky factor. Far from the optimum the Hessian may not be positive, and is then damped."""
        assert point.curvature is not None
        mask = estimated(objective)
        first = int(objective.form != "common")
        hessian = unpack(unpack(point.curvature["hessian"]).transpose(1, 2, 0)).transpose(2, 0, 3, 1)
        kept = mask[first:].ravel()
        hessian = hessian.reshape(len(kept), -1)
        hessian = hessian if kept.all() else hessian[kept][:, kept]
        if objective.ridge.any():
            hessian += prior_matrix(objective)
        outputs, columns = np.nonzero(mask)
        intercepts, level = np.flatnonzero(columns == 0), objective.level[outputs[columns == 0]]
        hessian[np.ix_(intercepts, intercepts)] += objective.level_terms(point.theta)[2] * np.outer(
            level, level
        )
        diagonal = np.abs(np.diag(hessian)) + 1e-100
        # At huge totals the precision's curvature is a minute part of the diagonal, so damping starts as small.
        for damping in (0.0, *10.0 ** np.arange(-13, 100, 1 if len(diagonal) < 500 else 3)):
            np.fill_diagonal(hessian, diagonal * (1 + damping))
            factor, failed = lapack.dpotrf(hessian, lower=True, clean=False)
            if not failed:
                break
        return factor


def prior_matrix(objective: Objective) -> Array:
    """The ridge's Hessian over the `estimated` coefficients: for a softmax, (I - 11'/K) kron diag(ridge)."""
    mask = estimated(objective)
    outputs, columns = np.nonzero(mask)
    ridge = objective.ridge.T[mask]
    if objective.form == "common":
        return np.diag(ridge)
    logit = outputs < objective.classes
    return np.diag(ridge) - (columns[:, None] == columns) * np.outer(logit, logit * ridge / objective.classes)


def embedded(objective: Objective, covariance: Array) -> WholeCovariance:
    mask = estimated(objective)
    matrix = np.zeros((mask.size, mask.size))
    matrix[np.ix_(mask.ravel(), mask.ravel())] = covariance
    return WholeCovariance(matrix.reshape(mask.shape * 2))


@dataclass(frozen=True)
class Classwise:
    """The expected information with classes taken as independent: a matrix each, or a rotated diagonal."""

    rotation: Rotation | None
    loose: Array  # numeric columns that the rotation leaves out
    standardised: bool = False  # whether the columns are of one size, so that single precision can turn them
    exact = False

    @classmethod
    def choose(cls, encoding: LinearEncoding, rows: Rows, classes: int, predictors: Array) -> Self:
        cells = (classes if classes > 2 else 1) * encoding.width**2
        work = len(rows) * cells * (0.2 if encoding.is_sparse else 1.0)
        if encoding.width <= 16 or (
            encoding.width <= _BLOCK_WIDTH and cells <= _BLOCK_CELLS and work <= _BLOCK_WORK
        ):
            return cls(None, np.empty(0, dtype=np.intp))
        numbers = 1 + np.arange(len(encoding.design.numeric))
        columns = np.intersect1d(encoding.centred if encoding.is_sparse else numbers, predictors)[:_ROTATED]

        def block(x: Any, targets: Targets) -> Sums:
            z = dense(x[:, as_slice(columns)]) * np.sqrt(targets.weights)[:, None]
            return {"gram": z.T @ z}

        axes = np.linalg.eigh(rows.sample(_AXES_ROWS).total(block)["gram"])[1]
        # Beside a huge curvature, the rounding along an idle axis is no longer lost in the prior.
        moderate = not encoding.is_unscaled and rows.mass < 1e6
        idle = max(len(columns) - len(rows), 0) * moderate
        return cls(Rotation(columns, axes, idle), np.setdiff1d(numbers, columns), not encoding.is_unscaled)

    def order(self, form: Form) -> int:
        return 1 if form == "multinomial" else 2

    def block(self, objective: Objective, x: Any, targets: Targets, outputs: Array, found: Local) -> Sums:
        information = class_information(objective.form, targets, outputs)
        if self.rotation is None:
            weights = information.T[: 1 if targets.n_classes == 2 else None]
            sums = {"grams": Grams(x, len(weights))(weights)}
        else:
            z = self.rotation.of_rows(x, roughly=self.standardised)
            sums = {"first": z.T @ information, "second": (z * z).T @ information}
            sums["squares"] = np.sum(information**2, axis=0)
        if objective.form != "multinomial":
            z = x[:, _level_columns(objective)]
            sums["precision"] = dense(z.T @ scaled_rows(z, targets.weights * found.corner))
        return sums

    def covariance(self, objective: Objective, point: Point) -> ClasswiseCovariance:
        sums, ridge = point.curvature, objective.class_ridge
        assert sums is not None
        if self.rotation is None:
            return BlockCovariance.invert(unpack(sums["grams"]), ridge)
        rows = 1 + sums["first"][0] ** 2 / (sums["squares"] + 1e-300)
        return DiagonalCovariance.invert(
            self.rotation, sums["first"], sums["second"], ridge, self.loose, rows
        )

    def precision_covariance(self, objective: Objective, point: Point, least: float = 0.0) -> Array:
        assert point.curvature is not None
        ridge = objective.ridge @ (objective.level > 0)
        curvature = point.curvature["precision"] + np.diag(ridge[_level_columns(objective)])
        curvature[0, 0] += objective.level_terms(point.theta)[2]
        values, vectors = np.linalg.eigh(curvature)
        return vectors / np.maximum(np.abs(values), least + 1e-100) @ vectors.T

    def inverse(self, objective: Objective, point: Point) -> Callable[[Array], Array]:
        covariance, classes = self.covariance(objective, point), objective.classes
        # The precision is an output of its own, or else the direction in which all the outputs rise together.
        along, columns = (objective.level > 0).astype(float), _level_columns(objective)
        if along.any():
            corner = self.precision_covariance(objective, point, np.abs(point.gradient[0] @ along) / 2)

        def solve(gradient: Array) -> Array:
            step = np.zeros_like(gradient)
            step[:, :classes] = covariance.times(gradient[:, :classes])
            if along.any():
                step[columns] += np.outer(corner @ (gradient[columns] @ along), along)
            return objective.centred(step * objective.free)

        return solve


def _level_columns(objective: Objective) -> Array:
    return objective.predictors[:_BLOCK_WIDTH] if objective.form == "common" else objective.drivers
