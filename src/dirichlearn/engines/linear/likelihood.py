"""Each row's log-likelihood and its derivatives in the outputs x' theta.

form           outputs                          concentrations
"mean"         K logits, then log precision     precision * softmax(logits)
"common"       K log concentrations             exp(outputs)
"multinomial"  K logits                         none: labels, and counts without overdispersion
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.distributions.likelihood import row_sums
from dirichlearn.engines.latent import own_curvature
from dirichlearn.engines.linear.grams import Grams
from dirichlearn.targets import Targets, probabilities

Form = Literal["mean", "common", "multinomial"]

_LOG_PRECISIONS = -30.0, 60.0
_LOG_CONCENTRATIONS = -200.0, 60.0


class Local(NamedTuple):
    """Minus the Hessian in the K class outputs is diag(diagonal) - left right' - right left'.

    Without `left` it is diag(diagonal) - scale * right right'.
    """

    value: Array  # (n,); for multinomial counts, without the multinomial coefficient
    gradient: Array  # (n, outputs)
    diagonal: Any = None  # (n, K)
    right: Any = None  # (n, K)
    scale: Any = None  # (n,)
    left: Any = None  # (n, K)
    cross: Any = None  # (n, K): between the logits and the log precision
    corner: Any = None  # (n,): in the log precision


def mean_and_precision(form: Form, outputs: Array) -> tuple[Array, Array]:
    if form == "mean":
        return probabilities(outputs[:, :-1]), np.exp(np.clip(outputs[:, -1], *_LOG_PRECISIONS))
    if form == "common":
        return probabilities(outputs), row_sums(np.exp(np.clip(outputs, *_LOG_CONCENTRATIONS)))
    return probabilities(outputs), np.full(len(outputs), np.inf)


def local(form: Form, targets: Targets, outputs: Array, order: int) -> Local:
    if form == "mean":
        found = targets.derivatives(outputs[:, :-1], np.clip(outputs[:, -1], *_LOG_PRECISIONS), order)
        gradient = np.column_stack([found.gradient, found.precision_gradient])
        if order < 2:
            return Local(found.value, gradient)
        # P' diag(c) P = diag(c) - u p' - p u' with u = c - sum(c) p / 2
        left = found.curvature - found.mean * (row_sums(found.curvature) / 2)[:, None]
        bends = found.cross_curvature, found.precision_curvature
        return Local(found.value, gradient, found.curvature, found.mean, None, left, *bends)
    if form == "common":
        concentration = np.exp(np.clip(outputs, *_LOG_CONCENTRATIONS))
        terms = targets.terms(concentration, order)
        gradient = concentration * (terms.cell_slope - terms.total_slope[:, None])
        if order < 2:
            return Local(terms.value, gradient)
        diagonal = -(concentration * terms.cell_curvature) * concentration - gradient
        corner = row_sums(diagonal) + terms.total_curvature * row_sums(concentration) ** 2
        return Local(terms.value, gradient, diagonal, concentration, -terms.total_curvature, corner=corner)
    if not targets.has_precision:
        found = targets.derivatives(outputs)
        return Local(found.value, found.gradient, found.mean, found.mean, targets.totals)
    mean = probabilities(outputs, floor=1e-300)
    expected = mean * targets.totals[:, None]
    return Local(
        row_sums(targets.values * np.log(mean)), targets.values - expected, expected, mean, targets.totals
    )


def packed_hessian(x: Any, weights: Array, found: Local, first: int) -> Array:
    """Sum of w (row's curvature) kron x x', from output `first` on: (pairs of outputs, pairs of columns)."""

    def by_class(cells: Array) -> Array:
        return np.ascontiguousarray(cells[:, first:].T)

    diagonal, right = by_class(found.diagonal) * weights, by_class(found.right)
    left = right * (-weights * found.scale) if found.left is None else by_class(found.left) * -weights
    classes, count = len(right), found.gradient.shape[1] - first
    grams = Grams(x, count * (count + 1) // 2)
    room, used = np.empty((max(count, 64), len(weights))), 0
    parts = []
    for k in range(count):
        if used + count - k > len(room):
            parts.append(grams(room[:used]))
            used = 0
        slab = room[used : used + count - k]
        used += count - k
        if k == classes:
            slab[0] = weights * found.corner
            continue
        np.multiply(left[k], right[k:], out=slab[: classes - k])
        if found.left is not None:
            slab[: classes - k] += right[k] * left[k:]
        slab[0] += diagonal[k]
        if count > classes:
            slab[-1] = weights * found.cross[:, first + k]
    return np.concatenate([*parts, grams(room[:used])])


def class_information(form: Form, targets: Targets, outputs: Array) -> Array:
    """(n, K): each logit's own expected curvature, times the row's weight."""
    mean, precision = mean_and_precision(form, outputs)
    own = mean * targets.totals[:, None] if form == "multinomial" else targets.information(mean, precision)
    return np.maximum(own_curvature(own, mean), 0.0) * targets.weights[:, None]
