"""The fitted Gaussian process of the default method."""

from dataclasses import dataclass, field

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.base import Posterior
from dirichlearn.engines.gp.laplace import Latent
from dirichlearn.engines.gp.link import Link
from dirichlearn.engines.gp.parts import Outputs, Parts
from dirichlearn.engines.gp.scatter import Scatter
from dirichlearn.engines.gp.spikes import Spikes
from dirichlearn.engines.latent import beyond_the_data, faded, from_log_odds, log_odds_variance
from dirichlearn.engines.widening import Widening
from dirichlearn.features import Design, Features
from dirichlearn.kernels import Kernel
from dirichlearn.prediction import Prediction
from dirichlearn.targets import Targets


@dataclass(frozen=True, eq=False)
class GaussianProcessPosterior(Posterior):
    design: Design
    kernel: Kernel  # as tuned
    parts: Parts
    link: Link
    scatter: Scatter | None  # None for labels
    kept: tuple[Array, Targets] | None = None  # an exact model's encoded rows, for adding more
    unit: float = 1.0  # the weight that counts as one observation; the parts see weights divided by it
    spikes: tuple[Spikes, ...] = ()
    widening: Widening = field(default_factory=Widening)

    block_rows = 512

    def _encoded(self, features: Features) -> Array:
        # Unscaled features come with a kernel in the user's own units, whose formula is left alone.
        return (self.design.matrix_within_reach if features.scale else self.design.matrix)(features)

    def latent(self, features: Features) -> Latent:
        X = self._encoded(features)
        outputs = self.parts.outputs(X)
        logits = self.logits(outputs, X)
        return Latent(logits, self.parts.logit_variance(outputs, logits, self.parts.mean(outputs, logits)))

    def predict(self, features: Features) -> Prediction:
        X = self._encoded(features)
        prediction = self.widening(self.calibrated(self.parts.outputs(X), X))
        return beyond_the_data(prediction, self.design.outside(features), self.parts.centre)

    def predict_mean(self, features: Features) -> Array:
        X = self._encoded(features)
        outputs = self.parts.outputs(X, with_variance=False)
        mean = self.parts.mean(outputs, self.logits(outputs, X))
        return faded(mean, self.design.outside(features), self.parts.centre)

    def logits(self, outputs: Outputs, X: Array) -> Array:
        return sum((spikes(X) for spikes in self.spikes), self.link(outputs.inputs))

    def calibrated(self, outputs: Outputs, X: Array) -> Prediction:
        logits = self.logits(outputs, X)
        mean = self.parts.mean(outputs, logits)
        variance = log_odds_variance(mean, self.parts.logit_variance(outputs, logits, mean))
        return from_log_odds(
            mean, variance, np.exp(self.scatter.log_precision(X)) if self.scatter else np.inf
        )
