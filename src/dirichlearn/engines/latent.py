"""From Gaussian beliefs about logits to a `Prediction`."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from dirichlearn._typing import Array
from dirichlearn.distributions.dirichlet import rest_of_row
from dirichlearn.distributions.likelihood import row_sums
from dirichlearn.parallel import blocks
from dirichlearn.prediction import Prediction
from dirichlearn.targets import probabilities

FADING_FROM = 2.25  # how far outside the data the mean starts to give way wholly
_DRAWS = 512


@lru_cache(maxsize=8)
def normal_draws(count: int, dimensions: int) -> Array:
    """(count, dimensions) fixed quasi-random normals, in opposite pairs and with unit variance.

    Every row uses the same ones, so that its prediction depends on nothing else. `count` is a power of 2.
    """
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, rng=0).random(count // 2)
    half = ndtri(np.clip(points, 1e-9, 1 - 1e-9))
    half /= np.sqrt(np.mean(half**2, axis=0))
    draws = np.concatenate([half, -half])
    draws.flags.writeable = False
    return draws


def averaged_softmax(mean: Array, variance: Array) -> Prediction:
    """The mean and variance of softmax(f) for independent f ~ N(mean, variance), by quasi-Monte Carlo."""
    normals = normal_draws(_DRAWS, mean.shape[1])
    first, second = np.empty_like(mean), np.empty_like(mean)
    for rows in blocks(len(mean), 2**16 // normals.size):
        sampled = probabilities(mean[rows, None] + np.sqrt(variance[rows, None]) * normals)
        first[rows], second[rows] = sampled.mean(axis=1), sampled.var(axis=1)
    return Prediction(first, second, np.asarray(np.inf))


def log_odds_variance(mean: Array, variance: Array) -> Array:
    """(n, K): the variance of log(p_k / (1 - p_k)) to first order, for independent logits.

    It is v_k + sum over j != k of (p_j / (1 - p_k))^2 v_j.
    """
    return variance + rest_of_row(mean**2 * variance) / rest_of_row(mean) ** 2


def own_curvature(information: Array, mean: Array) -> Array:
    """(n, K): the diagonal of P' diag(information) P with P = I - 1 p', times K / (K - 1).

    The factor allows for the logits' freedom to shift together. Treating them as independent with these
    curvatures is then exact for two classes, and for equal ones.
    """
    classes = mean.shape[1]
    diagonal = information + mean * (mean * row_sums(information)[:, None] - 2 * information)
    return diagonal * (classes / (classes - 1))


def from_log_odds(mean: Array, variance: Array, precision: Array | float = np.inf) -> Prediction:
    """Give each class the beta distribution with this mean whose log odds have this variance.

    Beta(E p, E q) has log-odds variance trigamma(E p) + trigamma(E q). With trigamma(a) ~ 1/a + 1/(2 a^2) that
    is a quadratic in 1/E. Matching on this scale keeps intervals sound for rare classes, where matching the
    variance of p itself collapses them towards zero.
    """
    spread = mean * np.maximum(1 - mean, 1e-15)
    quadratic = 0.5 - spread  # (p^2 + q^2) / 2
    variance = np.maximum(variance, 1e-300)
    evidence = (1 + np.sqrt(1 + 4 * quadratic * variance)) / (2 * variance * spread + 1e-30)
    return Prediction.from_evidence(mean, evidence, precision)


def doubted(prediction: Prediction, doubt: Array | float) -> Prediction:
    """Move each variance that part of the way to p (1 - p), which leaves the row worth at most 1 / doubt - 1."""
    if not np.any(doubt):
        return prediction
    room = prediction.mean * np.maximum(1 - prediction.mean, 1e-15)
    return replace(prediction, variance=prediction.variance + doubt * (room - prediction.variance).clip(0))


def beyond_the_data(prediction: Prediction, outside: Array, centre: Array | None = None) -> Prediction:
    """Cap the evidence of rows that lie `outside` the training range, in widths of that range.

    A model that has found a straight line, or nothing at all, would otherwise trust it at any distance. The cap
    is 1 / (outside - 1/4)^4: none within a quarter of a width, 256 at a half, 3 at one, 0.1 at two. Given the
    class frequencies `centre`, 2% of the mean gives way to them at that pace, so that nothing is certain there.
    The rest follows only two widths further out: the feature in question may hardly matter, like many a date.
    """
    doubt = _doubt(outside)
    if not doubt.any():
        return prediction
    mean = prediction.mean if centre is None else faded(prediction.mean, outside, centre)
    variance = (1 - doubt) * prediction.variance + doubt * mean * (1 - mean)
    return replace(prediction, mean=mean, variance=variance)


def faded(mean: Array, outside: Array, centre: Array) -> Array:
    """The mean that `beyond_the_data` gives."""
    return mean + (0.02 * _doubt(outside) + 0.98 * _doubt(outside - FADING_FROM + 0.25)) * (centre - mean)


def _doubt(outside: Array) -> Array:
    """(n, 1): 1 / (1 + the cap on evidence)."""
    power = np.clip(outside - 0.25, 0.0, 30.0)[:, None] ** 4
    return power / (1 + power)
