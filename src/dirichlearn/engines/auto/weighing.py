"""From the members' held-out predictions to the blend's weights and precision."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from dirichlearn._typing import Array
from dirichlearn.engines.auto.pooling import fit_weights, pooled
from dirichlearn.engines.base import Engine
from dirichlearn.engines.constant import ConstantPosterior
from dirichlearn.engines.gp import GaussianProcess
from dirichlearn.engines.holding_out import chance_gain, independent_rows
from dirichlearn.engines.linear import Linear
from dirichlearn.engines.precision import PrecisionModel, learn_precision
from dirichlearn.features import Features
from dirichlearn.prediction import Prediction
from dirichlearn.targets import Targets

# A held-out row is judged by one bag of trees, but a new row by the average of them all, which is better.
_BAGGED = 1.4


class Weighing(NamedTuple):
    weights: Array
    kept: Array  # if nothing helps, one member is still kept at weight zero, for its evidence
    precision: PrecisionModel
    log_loss: float
    base_log_loss: float
    held_out: Prediction


def log_loss(prediction: Prediction, targets: Targets) -> float:
    return -float(np.average(prediction.log_prob(targets), weights=targets.weights))


def weigh(
    parts: Sequence[Prediction],
    bagged: Array,
    features: Features,
    targets: Targets,
    constant: ConstantPosterior,
    seed: int,
) -> Weighing:
    base_loss = log_loss(constant.predict(features), targets)
    useful = np.array([log_loss(part, targets) < base_loss for part in parts])
    useful |= ~useful.any()
    weights = np.zeros(len(parts))
    weights[useful] = fit_weights(list(compress(parts, useful)), targets, constant.mean)
    lifted = weights * np.where(bagged, _BAGGED, 1.0)
    weights = lifted * (weights.sum() / (lifted.sum() + 1e-300))
    kept = weights > 0 if weights.any() else np.arange(len(parts)) == 0

    def scored(weights: Array) -> Weighing:
        blend = pooled(list(compress(parts, kept)), weights[kept], constant.mean)
        precision = learn_precision(features, targets, blend, seed)
        loss = log_loss(precision.applied(blend, features), targets)
        return Weighing(weights, kept, precision, loss, base_loss, blend)

    # A gain that chance could give counts only in part.
    whole = scored(weights)
    trust = expit(independent_rows(targets) * (max(base_loss - whole.log_loss, 0.0) - chance_gain(targets)))
    return whole if trust > 0.99 else scored(trust * weights)


def curvature_discount(blend: Weighing, parts: Sequence[Prediction], engines: Sequence[Engine]) -> float:
    """For a `Widening`: the linear engine's variance holds only if the truth is linear.

    It takes nearly all the weight where that is so. Where it shares the weight, the truth is curved in ways that
    the rows cannot pin down, and most of the Gaussian process's variance is due. Set by interval coverage.
    """
    linear = np.array([isinstance(engine, Linear) for engine in engines])
    share = blend.weights[linear].sum() / (blend.weights.sum() + 1e-300)
    pairs = zip(parts, engines, strict=True)
    curved = min(
        (p.variance.sum() for p, engine in pairs if isinstance(engine, GaussianProcess)), default=0.0
    )
    due = min(2 * share, 2 * (1 - share), 0.8) * curved
    return float(np.clip(due / (blend.held_out.variance.sum() + 1e-300), 1.0, 8.0))
