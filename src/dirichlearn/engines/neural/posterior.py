"""An ensemble of trained networks, with the evidence behind it."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.optimize import minimize

from dirichlearn._typing import Array
from dirichlearn.engines.base import Posterior
from dirichlearn.engines.latent import FADING_FROM, faded, log_odds_variance
from dirichlearn.engines.neural.evidence import (
    ALONE,
    IN_ENSEMBLE,
    LastLayer,
    Support,
    Totals,
    expected_signal,
    sample_rows,
)
from dirichlearn.engines.neural.network import Network
from dirichlearn.engines.optimism import fit_discount
from dirichlearn.engines.shortfall import overlooked_doubt
from dirichlearn.engines.widening import Widening
from dirichlearn.features import Design, Features
from dirichlearn.parallel import parallel_map
from dirichlearn.prediction import Prediction
from dirichlearn.targets import MAX_PRECISION, MIN_PRECISION, Targets, probabilities, widened_total

LOG_PRECISIONS = float(np.log(MIN_PRECISION)), float(np.log(MAX_PRECISION))
LARGEST_INPUT = 1e12  # keeps every square finite


class HeldOut(NamedTuple):
    """What members predicted for rows that they were not trained on."""

    rows: Array
    weights: Array
    logits: Array
    log_precision: Array


@dataclass(frozen=True, eq=False)
class NeuralPosterior(Posterior):
    """Logits are averaged over the members. Their variance is the last layers' plus the members' disagreement."""

    design: Design
    networks: tuple[Network, ...]
    last_layers: tuple[LastLayer, ...]
    support: Support
    totals: Totals
    smoothing: float  # the part of the mean that is spread evenly, so that no class is ever ruled out
    precision_range: (
        tuple[float, float] | None
    )  # of the log precisions in training; None if the data cannot show it
    precision_line: tuple[float, float] = (0.0, 1.0)  # the intercept and slope that calibrate a log precision
    widening: Widening = field(default_factory=Widening)

    block_rows: ClassVar[int] = 1024

    def predict_mean(self, features: Features) -> Array:
        matrix = encoded(self.design, features)
        logits = sum(network.outputs(network.hidden(matrix))[0] for network in self.networks)
        mean = self._mean(np.divide(logits, len(self.networks)))
        return faded(mean, self._outside(features, matrix), self.totals.mean)

    def predict(self, features: Features) -> Prediction:
        matrix = encoded(self.design, features)
        count, shape = len(self.networks), (len(matrix), len(self.totals.mean))
        logits, variance, odds, odds_squared = np.zeros((4, *shape))
        log_precision = np.zeros(len(matrix))
        for network, last_layer in zip(self.networks, self.last_layers, strict=True):
            hidden = network.hidden(matrix)
            own_logits, own_log_precision = network.outputs(hidden)
            logits += own_logits
            log_precision += own_log_precision
            variance += last_layer.variance(hidden)
            own = probabilities(own_logits)
            own_odds = np.log(own / np.maximum(1 - own, 1e-13))
            odds += own_odds
            odds_squared += own_odds**2
        outside = self._outside(features, matrix)
        mean = self._mean(logits / count)
        disagreement = np.maximum(odds_squared - odds**2 / count, 0.0) / max(count - 1, 1)
        variance = (IN_ENSEMBLE if count > 1 else ALONE) * log_odds_variance(
            mean, variance / count
        ) + disagreement
        precision = self._precision(log_precision / count)
        return self.widening(self.totals.prediction(mean, variance, precision, outside))

    def _outside(self, features: Features, matrix: Array) -> Array:
        return np.maximum(
            np.minimum(self.support.outside(matrix), FADING_FROM), self.design.outside(features)
        )

    def _mean(self, logits: Array) -> Array:
        return probabilities(logits) * (1 - self.smoothing) + self.smoothing / logits.shape[1]

    def _precision(self, log_precision: Array) -> Array:
        if self.precision_range is None:
            return np.full(len(log_precision), np.inf)
        intercept, slope = self.precision_line
        return np.exp(
            np.clip(intercept + slope * np.clip(log_precision, *self.precision_range), *LOG_PRECISIONS)
        )


def encoded(design: Design, features: Features) -> Array:
    matrix = design.matrix_within_reach(features)
    return np.clip(matrix, -LARGEST_INPUT, LARGEST_INPUT, out=matrix)


def fit_posterior(
    design: Design,
    networks: tuple[Network, ...],
    features: Features,
    targets: Targets,
    held_out: HeldOut | None,
) -> NeuralPosterior:
    """Add evidence to trained networks, and calibrate them if rows were held out."""
    rows = sample_rows(len(targets), max(targets.n_classes, len(design.sources)))
    matrix, sample = encoded(design, features.take(rows)), targets.take(rows)
    weights = sample.weights * (targets.weights.sum() / sample.weights.sum())

    def outputs(network: Network) -> Array:
        return np.column_stack(network.outputs(network.hidden(matrix)))

    average = np.divide(sum(parallel_map(outputs, networks)), len(networks))
    logits, log_precision = average[:, :-1], np.clip(average[:, -1], *LOG_PRECISIONS)
    information = sample.information(probabilities(logits), np.exp(log_precision)) * weights[:, None]
    if held_out is not None and targets.groups is not None:
        information /= _design_effect(targets, targets.groups, held_out)
    evidence, signal = float(information.sum()) + 1, expected_signal(logits, information)
    plain = networks[0].output == "softplus"
    posterior = NeuralPosterior(
        design,
        networks,
        tuple(
            parallel_map(lambda network: LastLayer.fit(network.hidden(matrix), information, signal), networks)
        ),
        Support.fit(matrix, sample, signal, _metrics(design, networks)),
        Totals(targets.frequencies(), evidence),
        smoothing=0.0 if plain else 0.5 / (1 + information.sum() / min(targets.weights.mean(), 1.0)),
        precision_range=(log_precision.min(), log_precision.max()) if shows_precision(targets) else None,
    )
    return posterior if held_out is None else _calibrated(posterior, features, targets, held_out)


def shows_precision(targets: Targets) -> bool:
    return targets.has_precision and bool(targets.totals.max() > 1)


def _design_effect(targets: Targets, groups: Array, held_out: HeldOut) -> float:
    """How many related rows are worth one independent row: the variance of held-out scores by group, over by row."""
    rows, weights, logits, log_precision = held_out
    tested = targets.take(rows).derivatives(logits, np.clip(log_precision, *LOG_PRECISIONS), order=1)
    scores = tested.gradient * weights[:, None]
    by_group = sum(np.sum(np.bincount(groups[rows], column) ** 2) for column in scores.T)
    return max(float(by_group / (np.sum(scores**2) + 1e-300)), 1.0)


def _metrics(design: Design, networks: tuple[Network, ...]) -> tuple[Array, Array]:
    """The numbers all alike; and every column as strongly as it is read, which finds holes that noise would hide."""
    strength = np.sqrt(sum(np.sum(network.weights[0].astype(float) ** 2, axis=1) for network in networks))
    numbers = np.arange(len(design.sources)) < len(design.numeric)
    return numbers.astype(float), strength + 0.05 * np.max(strength, initial=0.0) + 1e-12


def _calibrated(
    posterior: NeuralPosterior, features: Features, targets: Targets, held_out: HeldOut
) -> NeuralPosterior:
    step = -(-len(held_out.rows) // sample_rows(len(held_out.rows), 16 * targets.n_classes).stop)
    held_out = HeldOut(*(part[::step] for part in held_out))
    seen, tested = features.take(held_out.rows), targets.take(held_out.rows, held_out.weights)
    in_sample, mean = posterior.predict_all(seen), probabilities(held_out.logits)
    discount = fit_discount(tested, Prediction.from_evidence(mean, in_sample.evidence), in_sample.mean)
    # On a wide table the members disagree far more on their own rows than on new ones, so that is not counted.
    surest = Prediction.from_evidence(mean, np.full(len(mean), posterior.totals.evidence))
    posterior = replace(
        posterior, widening=Widening(discount, overlooked_doubt(seen, tested, surest, len(targets)))
    )
    if posterior.precision_range is None:
        return posterior
    line = _precision_line(posterior.precision_range, tested, in_sample.evidence, held_out)
    return replace(posterior, precision_line=line)


def _precision_line(
    precision_range: tuple[float, float], tested: Targets, evidence: Array, held_out: HeldOut
) -> tuple[float, float]:
    """The line through the log precisions that maximises the held-out predictive likelihood.

    The total T = E P / (E + P + 1) has d log T / d log P = (E + 1) / (E + P + 1). A prior worth a few rows holds
    the slope near 1.
    """
    rows, weights, logits, log_precision = held_out
    weights = weights / weights.sum()
    log_precision = np.clip(log_precision, *precision_range)
    centre = float(weights @ log_precision)
    offsets, pull = log_precision - centre, 2 / len(rows)

    def loss(line: Array) -> tuple[float, Array]:
        precision = np.exp(np.clip(line[0] + line[1] * offsets, *LOG_PRECISIONS))
        fit = tested.derivatives(logits, np.log(widened_total(evidence, precision)), order=1)
        slope = weights * fit.precision_gradient * (evidence + 1) / (evidence + precision + 1)
        value = pull * (line[1] - 1) ** 2 - weights @ fit.value
        return value, np.array([-slope.sum(), 2 * pull * (line[1] - 1) - slope @ offsets])

    bounds = [LOG_PRECISIONS, (0.0, 2.0)]
    level, slope = minimize(
        loss, [centre, 1.0], jac=True, bounds=bounds, options={"gtol": 2e-3, "maxfun": 30}
    ).x
    return float(level - slope * centre), float(slope)
