"""Setting the evidence and the precision from leave-one-out predictions."""

from dataclasses import replace

import numpy as np

from dirichlearn.engines.kernel_counts.evidence import EffectiveEvidence
from dirichlearn.engines.kernel_counts.information import observations, redundancy
from dirichlearn.engines.kernel_counts.posterior import KernelCountsPosterior
from dirichlearn.engines.kernel_counts.sums import CountedRows, Sums
from dirichlearn.engines.shortfall import overlooked_doubt
from dirichlearn.engines.widening import Widening
from dirichlearn.targets import Targets, fit_precision, widened_total


def calibrated(
    model: KernelCountsPosterior, held: CountedRows, plain: bool, learned_prior: bool
) -> KernelCountsPosterior:
    """A `plain` model keeps the sum of its concentrations as its evidence."""
    targets = held.targets
    if plain:
        return _with_precision(model, model.left_out(held), targets)[0] if targets.has_precision else model
    sums = model.left_out(held)
    evidence = EffectiveEvidence.fit(model.kernel, model.readout, held, sums, learned_prior)
    evidence = replace(evidence, gain=evidence.gain * redundancy(model.rows))
    model = replace(model, evidence=evidence)
    if targets.has_precision:
        model = _within_scatter(model, evidence, sums, held)
    doubt = overlooked_doubt(held.points, targets, model.from_sums(sums), len(model.rows))
    return replace(model, widening=Widening(doubt=doubt))


def _within_scatter(
    model: KernelCountsPosterior, evidence: EffectiveEvidence, sums: Sums, held: CountedRows
) -> KernelCountsPosterior:
    """Counts and shares show the whole scatter, of which the model's error is only a part.

    They cannot tell that part from overdispersion, so it is lowered only while it is well above the whole, and
    fits worse.
    """
    targets, whole = held.targets, model.readout.precision
    model, score = _with_precision(model, sums, targets)
    for _ in range(3):
        if np.median(evidence(sums)) > 0.6 * whole:
            break
        evidence = replace(evidence, gain=evidence.gain / 2)
        trial, better = _with_precision(replace(model, evidence=evidence), sums, targets)
        if better < score + max(0.03, 5 / observations(held)):
            break
        model, score = trial, better
    return model


def _with_precision(
    model: KernelCountsPosterior, sums: Sums, targets: Targets
) -> tuple[KernelCountsPosterior, float]:
    """The model with its best precision, and the mean log-likelihood there."""
    predicted = model.from_sums(sums)
    precision = fit_precision(targets, predicted.mean, predicted.evidence)
    scores = targets.log_likelihood(predicted.mean, widened_total(predicted.evidence, precision))
    model = replace(model, readout=replace(model.readout, precision=precision))
    return model, float(np.average(scores, weights=targets.weights))
