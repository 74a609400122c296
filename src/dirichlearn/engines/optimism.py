"""The error that the members of an ensemble share, which their disagreement cannot show.

A model that has seen a row lies the part h of the way from its held-out prediction to that row's target. For a
Gaussian process, h is also the part of held-out rows' scatter that is the model's own error, bias included
(Wahba 1983, JRSS B 45). Other learners come near that, and their evidence is cut until it allows for as much.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from dirichlearn._typing import Array
from dirichlearn.engines.widening import Widening
from dirichlearn.prediction import Prediction
from dirichlearn.targets import Targets

# Members agree more on a row that they learned by heart than on a new one, so the discount can come out too
# large. These are the most that simulations needed, for labels and for counts or shares.
_MOST_DISCOUNTS = 4.0, 8.0
_SAMPLE_CELLS = 2**18


def fit_discount(
    targets: Targets, held_out: Prediction, in_sample: Array, part: Callable[[float], float] = float
) -> float:
    """What to divide evidence by, from 1 up. `part` turns h into the error's part of the scatter."""
    rows = slice(None, None, -(-in_sample.size // _SAMPLE_CELLS))
    targets, held_out, in_sample = (
        targets.take(rows),
        replace(held_out[rows], precision=np.asarray(np.inf)),
        in_sample[rows],
    )
    weights, residuals = targets.weights * (targets.totals > 0), targets.shares - held_out.mean
    scatter = weights @ np.sum(residuals**2, axis=1)
    leverage = weights @ np.sum((in_sample - held_out.mean) * residuals, axis=1) / (scatter + 1e-300)
    error = part(float(np.clip(leverage, 0.0, 1.0))) * scatter

    def excess(discount: float) -> float:
        return float(weights @ Widening(discount)(held_out).variance.sum(axis=1) - error)

    if excess(1.0) >= 0:
        return 1.0
    most = _MOST_DISCOUNTS[targets.has_precision]
    return most if excess(most) <= 0 else brentq(excess, 1.0, most, rtol=1e-3)
