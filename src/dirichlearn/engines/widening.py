"""Lowering the evidence of a finished prediction, for errors that the engine's own posterior cannot see."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dirichlearn.engines.latent import doubted
from dirichlearn.prediction import Prediction
from dirichlearn.stored import Stored
from dirichlearn.targets import widened_total

_MOST_OF_SCATTER = 0.85


@dataclass(frozen=True, eq=False)
class Widening(Stored):
    """Held-out counts and shares have shown how far rows lie from the mean, whatever the cause. So their
    precision rises as the evidence falls, and what is predicted for a new row stays exactly as it was.
    """

    discount: float = 1.0  # divides each class's evidence; see `fit_discount`
    doubt: float = 0.0  # see `overlooked_doubt`

    def __call__(self, prediction: Prediction) -> Prediction:
        if self.discount == 1 and not self.doubt:
            return prediction
        own, room = prediction.variance, prediction.mean * np.maximum(1 - prediction.mean, 1e-15)
        discounted = self.discount * own / (1 + (self.discount - 1) * np.minimum(own / room, 1.0))
        widened = doubted(replace(prediction, variance=discounted), self.doubt)
        if np.isinf(prediction.precision).all():
            return widened
        total, extra = widened_total(prediction.evidence, prediction.precision), widened.variance - own
        spare = _MOST_OF_SCATTER * room.sum(axis=1) / (total + 1) - own.sum(axis=1)
        taken = np.clip(spare / np.maximum(extra.sum(axis=1), 1e-300), 0.0, 1.0)
        widened = replace(prediction, variance=own + taken[:, None] * extra)
        # The total T keeps to 1 + 1/T = (1 + 1/E) (1 + 1/P).
        scatter = np.maximum(1 / total - 1 / widened.evidence, 1e-300) / (1 + 1 / widened.evidence)
        return replace(widened, precision=np.where(taken > 0, 1 / scatter, prediction.precision))

    def grown(self, ratio: float) -> Self:
        """For a model that now has `ratio` times the rows."""
        return replace(self, doubt=self.doubt / ratio)
