"""Predictions of bagged trees, with the evidence behind them."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.base import Posterior
from dirichlearn.engines.boosted.forest import Forest
from dirichlearn.engines.boosted.whitening import Whitening
from dirichlearn.engines.latent import beyond_the_data, doubted, faded, from_log_odds, log_odds_variance
from dirichlearn.engines.precision import PrecisionModel
from dirichlearn.engines.widening import Widening
from dirichlearn.features import Features
from dirichlearn.prediction import Prediction
from dirichlearn.targets import probabilities

# Bags share most of their rows, so they disagree less than fits to new data would. Set by interval coverage.
_DISAGREEMENT = 1.1


def believed(logits: Array, spread: Array, scarcity: Array) -> Prediction:
    """From the logits, their variance between bags, and 1 / the observations behind each row's leaves.

    Bags that saw the same few rows agree however little that proves, so a probability's variance also has
    the part that a count would leave: p (1 - p) / observations.
    """
    mean = probabilities(logits)
    bagged = from_log_odds(mean, _DISAGREEMENT * log_odds_variance(mean, spread))
    return doubted(bagged, (scarcity / (1 + scarcity))[:, None])


def scarcity_of(tally: Array) -> Array:
    """(n,): 1 / observations, averaged over a row's leaves by how much each did for the rows in it."""
    return tally[:, 1] / (tally[:, 0] + 1e-30)


def variance_between(logits: Array) -> Array:
    """(n, K) from (bags, n, K). A shift of all of a bag's logits means nothing, so it is taken out."""
    offsets = logits - logits.mean(axis=0)
    offsets -= np.sum(offsets * probabilities(logits.mean(axis=0)), axis=2, keepdims=True)
    return np.sum(offsets**2, axis=0) / max(len(logits) - 1, 1)


@dataclass(frozen=True, eq=False)
class BoostedPosterior(Posterior):
    start: Array  # (K,): the logits without any tree
    scarcity: float  # 1 / the observations in the whole table
    bags: tuple[tuple[Forest, ...], ...]
    precision: PrecisionModel
    whitening: Whitening
    widening: Widening = field(default_factory=Widening)

    block_rows: ClassVar[int] = 1024

    def sums(self, features: Features) -> Array:
        """(bags, n, K + 2): each bag's logits and tally."""
        views = self.whitening.views(features)
        sums = np.tile(np.append(self.start, [0, 0]), (len(self.bags), len(features), 1))
        for total, forests in zip(sums, self.bags, strict=True):
            for forest in forests:
                total += forest.sums(views)
        return sums

    def predict_mean(self, features: Features) -> Array:
        mean = probabilities(self.sums(features).mean(axis=0)[:, :-2])
        return faded(mean, self.whitening.design.outside(features), probabilities(self.start))

    def predict(self, features: Features) -> Prediction:
        sums = self.sums(features)
        average = sums.mean(axis=0)
        scarcity = self.scarcity + scarcity_of(average[:, -2:])
        prediction = believed(average[:, :-2], variance_between(sums[:, :, :-2]), scarcity)
        prediction = beyond_the_data(
            prediction, self.whitening.design.outside(features), probabilities(self.start)
        )
        return self.widening(self.precision.applied(prediction, features))
