"""A fitted blend."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.auto.novelty import Novelty
from dirichlearn.engines.auto.pooling import pooled, pooled_mean
from dirichlearn.engines.base import Posterior
from dirichlearn.engines.latent import beyond_the_data, faded
from dirichlearn.engines.precision import PrecisionModel
from dirichlearn.engines.widening import Widening
from dirichlearn.features import Features
from dirichlearn.prediction import Prediction
from dirichlearn.stored import Stored


@dataclass(frozen=True, eq=False)
class BlendMember(Stored):
    name: str
    weight: float
    log_loss: float  # on held-out rows; NaN if there were none, or if the time budget left the member out
    posterior: Posterior | None  # None once dropped


@dataclass(frozen=True, eq=False)
class BlendPosterior(Posterior):
    members: tuple[BlendMember, ...]
    base: Array  # (K,): the mean without features
    precision: PrecisionModel
    novelty: Novelty
    log_loss: float  # of the blend, on the held-out rows
    base_log_loss: float
    smoothing: float = 0.0  # see `pooled_mean`
    widening: Widening = field(default_factory=Widening)

    block_rows: ClassVar[int] = 1024

    @property
    def _kept(self) -> list[Posterior]:
        return [member.posterior for member in self.members if member.posterior is not None]

    @property
    def _weights(self) -> Array:
        return np.array([member.weight for member in self.members if member.posterior is not None])

    def predict_mean(self, features: Features) -> Array:
        mean = pooled_mean(
            [kept.predict_all_means(features) for kept in self._kept],
            self._weights,
            self.base,
            self.smoothing,
        )
        return faded(mean, self.novelty.outside(features), self.base)

    def predict(self, features: Features) -> Prediction:
        prediction = pooled(
            [kept.predict_all(features) for kept in self._kept], self._weights, self.base, self.smoothing
        )
        prediction = beyond_the_data(prediction, self.novelty.outside(features), self.base)
        return self.widening(self.precision.applied(prediction, features))
