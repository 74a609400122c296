"""Refinement on the true likelihood, with a Laplace posterior.

The logits are offset + f(x) W, for features f whose inner products are the kernel plus a constant, and weights
W[:, k] ~ N(0, amplitude[k]).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.gp.algebra import row_norms, times_upper
from dirichlearn.engines.gp.curvature import Curvature
from dirichlearn.engines.gp.inducing import whitener
from dirichlearn.engines.gp.scatter import Scatter
from dirichlearn.engines.lbfgs import descend
from dirichlearn.kernels import Kernel
from dirichlearn.parallel import blocks, parallel_map
from dirichlearn.stored import Stored
from dirichlearn.targets import Targets, probabilities

_CURVATURE_WORK = 6e8  # the most that rows * classes * rank^2 may be
_PLAIN_NOISE = 0.1
_ABSORBED = 0.8  # of what the features usually miss; set so that simulated intervals cover
_SINGLE_PRECISION_FROM = 40_000  # cells of the features


def working(features: Array, information: Array) -> Array:
    """Features to iterate on: in single precision where that saves time and the data cannot tell."""
    coarse = features.size >= _SINGLE_PRECISION_FROM and information.sum() < 1e8
    return features.astype(np.float32) if coarse else features


class Latent(NamedTuple):
    """The mean and variance of each class's logit, both (n, K)."""

    mean: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class Basis(Stored):
    """The features, turned so that they are uncorrelated over the training rows, strongest first."""

    kernel: Kernel
    points: Array  # (M, d)
    projection: Array  # (M, features)
    usual: float  # the prior variance that the features miss of most training rows
    unknown: (
        Array  # (features,): what a regression of plain noisy values would leave of each weight's variance
    )
    familiar: float  # what it would leave at most rows like the training rows
    information: float  # in labels, of all the training rows

    @classmethod
    def fit(cls, kernel: Kernel, points: Array, X: Array, information: Array) -> tuple[Self, Array]:
        """The basis for rows worth `information` labels each, and their features."""
        root = whitener(kernel(points) + kernel.variance)

        def block(rows: slice) -> tuple[Array, Array]:
            features = times_upper(kernel(X[rows], points) + kernel.variance, root)
            scaled = features * np.sqrt(information[rows, None])
            return features, scaled.T @ scaled

        pieces, grams = zip(*parallel_map(block, blocks(len(X), 1024)), strict=True)
        strengths, turn = np.linalg.eigh(sum(grams))
        strengths, turn = np.maximum(strengths[::-1], 0.0), turn[:, ::-1].copy()
        features = np.concatenate(list(parallel_map(lambda piece: piece @ turn, pieces)))
        noise = _PLAIN_NOISE * kernel.variance * information.mean()
        unknown = 1 / (1 + strengths / noise)
        missed, left = np.maximum(2 * kernel.variance - row_norms(features), 0.0), features**2 @ unknown
        left /= np.maximum(1 - information * left / noise, 1e-3)  # had the row itself been absent
        usual, familiar = np.quantile([missed, missed + left], 0.9, axis=1)
        basis = cls(
            kernel, points, root @ turn, float(usual), unknown, float(familiar), float(information.sum())
        )
        return basis, working(features, information)

    def strangeness(self, features: Array) -> Array:
        """(n,): below 1 for nine in ten rows like the training rows, and rising with distance from them.

        The posterior variance cannot serve: it is also large amid the data, wherever one class is certain.
        """
        return (2 * self.kernel.variance - features**2 @ (1 - self.unknown)) / self.familiar

    def cross(self, X: Array) -> Array:
        return self.kernel(X, self.points) + self.kernel.variance

    def features(self, X: Array) -> Array:
        pieces = parallel_map(lambda rows: self.cross(X[rows]) @ self.projection, blocks(len(X), 1024))
        return np.concatenate(list(pieces))

    def missed(self, features: Array) -> Array:
        """(n,): the prior variance that the features do not carry, less what the precision has absorbed."""
        missed = np.maximum(2 * self.kernel.variance - row_norms(features), 0.0)
        return missed - _ABSORBED * np.minimum(missed, self.usual)


@dataclass(frozen=True, eq=False)
class Laplace(Stored):
    offset: Array  # (K,)
    amplitude: Array  # (K,)
    scatter: Scatter  # the precision that the likelihood takes each row to have
    basis: Basis = None  # type: ignore[assignment]  # these three are set by `on`
    weights: Array = None  # type: ignore[assignment]  # (features, K)
    curvature: Curvature = None  # type: ignore[assignment]

    def on(self, basis: Basis, rows: int) -> Self:
        """The prior on a basis, with a rank of curvature that so many rows can afford."""
        size, classes = basis.projection.shape[1], len(self.offset)
        # A class with few observations determines few directions.
        wanted = min(np.sqrt(_CURVATURE_WORK / rows / classes), 8 * basis.information / classes)
        rank = min(size, int(np.clip(wanted, 16, min(300, 30 + size // 3))))
        curvature = Curvature.prior(self.amplitude, size, rank)
        return replace(self, basis=basis, weights=np.zeros((size, classes)), curvature=curvature)

    @property
    def freedom(self) -> float:
        """The weights that the data have determined: the sum of 1 - posterior variance / prior variance."""
        roots, tail = self.curvature.roots, self.curvature.tail
        variances = np.einsum("kij,kij->k", roots, roots) + tail.sum(axis=0)
        return float(self.weights.size - np.sum(variances / self.amplitude))

    def latent(self, features: Array) -> Latent:
        variance = (
            np.add(*self.curvature.variances(features))
            + self.basis.missed(features)[:, None] * self.amplitude
        )
        return Latent(self._logits(features, self.weights), variance)

    def with_curvature(
        self, features: Array, X: Array, targets: Targets, prior: Curvature | None = None
    ) -> Self:
        """With the curvature of these rows at the current weights, on top of the prior or of a given precision."""
        mean = probabilities(self._logits(features, self.weights))
        information = targets.weights[:, None] * targets.information(
            mean, np.exp(self.scatter.log_precision(X))
        )
        before = self.amplitude if prior is None else prior
        return replace(self, curvature=Curvature.of(features, information, before, self.curvature.rank))

    def loss(
        self, features: Array, targets: Targets, log_precision: Array, weights: Array
    ) -> tuple[float, Array]:
        """Minus the log-likelihood of some rows, and its gradient in the weights."""
        fit = targets.derivatives(self._logits(features, weights), log_precision, order=1)
        pull = (targets.weights[:, None] * fit.gradient).astype(features.dtype)
        return -float(targets.weights @ fit.value), -(pull.T @ features).T.astype(float)

    def _logits(self, features: Array, weights: Array) -> Array:
        return self.offset + features @ weights.astype(features.dtype, copy=False)

    def towards_mode(
        self, loss: Callable[[Array], tuple[float, Array]], steps: int, tolerance: float
    ) -> tuple[Self, float, bool]:
        """Some steps on the loss plus the prior; its value; and whether the mode is reached."""

        def objective(weights: Array) -> tuple[float, Array]:
            value, gradient = loss(weights)
            pull = weights / self.amplitude
            return value + float(np.vdot(weights, pull)) / 2, gradient + pull

        # Adding the same to every class changes no probability, so the prior alone settles that direction: at
        # the mode the classes' weights over their amplitudes sum to zero. Steps stay in that plane.
        share = 1 / self.amplitude / np.sum(1 / self.amplitude)

        def level(weights: Array) -> Array:
            return weights - (weights @ share)[:, None]

        def precondition(gradient: Array) -> Array:
            return level(self.curvature.times(gradient - gradient.sum(axis=1, keepdims=True) * share))

        weights, value, reached = descend(objective, level(self.weights), precondition, steps, tolerance)
        return replace(self, weights=weights), value, reached

    def leave_out(self, features: Array, X: Array, targets: Targets) -> tuple[Latent, Array]:
        """The logits of training rows had their `held_out` weight been absent, by one Newton step.

        Also the leverage of each cell, which adds up to the effective number of parameters.
        """
        logits, log_precision = self._logits(features, self.weights), self.scatter.log_precision(X)
        fit = targets.derivatives(logits, log_precision, order=1)
        information = targets.information(fit.mean, np.exp(log_precision))
        removed = targets.held_out[:, None]
        head, tail = self.curvature.variances(features)
        # A diagonal cannot tell one row's leverage, so there the class's average stands in for it.
        usual = np.minimum(np.mean(removed * information * tail, axis=0), 0.5)
        variance = head / np.maximum(1 - removed * information * head, 1e-3) + tail / (1 - usual)
        leverage = information * variance / (1 + removed * information * variance)
        # The softmax takes away one direction, which the independent classes would count.
        leverage *= 1 - fit.mean
        missed = self.basis.missed(features)[:, None] * self.amplitude
        return Latent(logits - removed * variance * fit.gradient, variance + missed), leverage
