"""The error that an engine overlooks on a wide table, where a pattern that it missed passes for scatter.

A ridge regression can tell how much of the targets' variance is linear signal long before it can tell which
signal (Dicker 2014, Biometrika 101). What an engine's held-out rows scatter beyond the rest is its own error.
Where the rows cannot tell even that much, the flat prior on the signal's part leaves about half.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from dirichlearn._typing import Array
from dirichlearn.engines.holding_out import independent_rows
from dirichlearn.features import Design, Features
from dirichlearn.prediction import Prediction
from dirichlearn.targets import Targets

_ROWS_PER_COLUMN = 15  # with more, an engine finds a linear pattern by itself
_MOST_ROWS, _FEWEST_ROWS = 1500, 10
_LEVELS, _MOST_LEVELS = 12, 4000  # of one category, and of all
_SIGNALS = expit(np.linspace(-8, 8, 129))
_MOST_DOUBT = 0.5  # leaves a row worth one observation


def overlooked_doubt(
    seen: Features | Array, targets: Targets, held_out: Prediction, table_rows: int
) -> float:
    """What a `Widening` must add to the held-out predictions for some of a table's rows, which may come encoded."""
    width = len(seen.columns) if isinstance(seen, Features) else seen.shape[1]
    if max(table_rows, targets.weights.sum() * targets.repeats) > _ROWS_PER_COLUMN * width:
        return 0.0
    rows = _unrelated(targets)[:_MOST_ROWS]
    weights = targets.weights[rows] / targets.weights[rows].sum()
    if not len(rows) or weights @ weights > 1 / _FEWEST_ROWS:
        return 0.0
    shares, held_out = targets.take(rows).shares, held_out[rows]
    scatter = weights @ np.sum((shares - held_out.mean) ** 2, axis=1)
    if isinstance(seen, Features):
        some = replace(seen.take(rows), scale=True)
        X = Design.fit(some, weights, max_levels=min(_LEVELS, _MOST_LEVELS // width)).matrix(some)
    else:
        X = seen[rows]
    noises, chances = noise_posterior(X, shares, weights)
    error = chances @ np.maximum(scatter - noises, 0.0)
    claimed = weights @ held_out.variance.sum(axis=1)
    room = weights @ np.sum(held_out.mean * (1 - held_out.mean), axis=1)
    return float(np.clip((error - claimed) / max(room - claimed, 1e-300), 0.0, _MOST_DOUBT))


def _unrelated(targets: Targets) -> Array:
    """Each row once, and of each group only as many as it is worth, since near copies would explain each other."""
    rows = np.sort(np.unique(targets.rows, return_index=True)[1])
    rows = rows[targets.totals[rows] > 0]
    if targets.groups is None or not len(rows):
        return rows
    groups = pd.Series(targets.groups[rows])
    each = round(independent_rows(targets.take(rows)) / groups.nunique())
    return rows[groups.groupby(groups).cumcount().to_numpy() < each]


def noise_posterior(X: Array, Y: Array, weights: Array) -> tuple[Array, Array]:
    """Values of the variance that a linear function of X leaves in a row of Y, and their probabilities.

    For a part s of signal, each column of Y has the covariance v (s X X' + (1 - s) I), with X scaled to rows of
    unit length. Its restricted likelihood, at the best v, needs only the eigenvalues of X X'.
    """
    # Weights on X as well would let a heavy row's length explain its own target.
    Y = (Y - weights @ Y) * np.sqrt(len(X) * weights)[:, None]
    X, Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
    if min(np.abs(X).max(initial=0.0), np.abs(Y).max()) < 1e-30:
        return np.array([np.inf]), np.ones(1)
    X /= np.sqrt(np.sum(X**2) / len(X))
    wide = X.shape[1] > len(X)
    strengths, axes = np.linalg.eigh(X @ X.T if wide else X.T @ X)
    real = strengths > 1e-9 * strengths[-1]
    strengths, axes = strengths[real], axes[:, real]
    along = (
        np.sum((axes.T @ Y) ** 2, axis=1) if wide else np.sum((axes.T @ (X.T @ Y)) ** 2, axis=1) / strengths
    )
    freedom, total, s = len(X) - 1, np.sum(Y**2), _SIGNALS
    spreads = np.outer(s, strengths) + (1 - s[:, None])
    variance = ((along / spreads).sum(axis=1) + max(total - along.sum(), 0.0) / (1 - s)) / freedom
    log_volume = np.log(spreads).sum(axis=1) + (freedom - len(strengths)) * np.log1p(-s)
    # Columns of Y that move together say no more than one does.
    columns = total**2 / np.sum((Y @ Y.T if Y.shape[1] > len(Y) else Y.T @ Y) ** 2)
    return (1 - s) * variance, softmax(
        np.log(s * (1 - s)) - columns * (freedom * np.log(variance) + log_volume) / 2
    )
