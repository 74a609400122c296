"""Choosing the kernel and the readout by leave-one-out, under priors round the starting values."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from dirichlearn._typing import Array
from dirichlearn.engines.kernel_counts.information import information, observations
from dirichlearn.engines.kernel_counts.metric import MetricSpace
from dirichlearn.engines.kernel_counts.objective import LeaveOneOut
from dirichlearn.engines.kernel_counts.posterior import KernelCountsPosterior
from dirichlearn.engines.kernel_counts.readout import CountReadout
from dirichlearn.engines.kernel_counts.sums import CountedRows
from dirichlearn.training import Stage

# Standard deviations of the priors on the logs of these, and on the local bandwidth's exponent.
SPREADS = {"sharpness": 0.7, "precision": 3.0, "total": 2.5, "share": 2.0, "exponent": 0.4}
_TAIL = 2.0  # degrees of freedom of the prior on features' scales: most stay alike, a few may move far


class Free(NamedTuple):
    """What tuning may change."""

    scales: str | None
    prior: bool
    sharpness: bool


class ReadoutSpace:
    """The vector holds logs of factors on the sharpness, the precision, the whole prior and each class's."""

    def __init__(self, start: CountReadout, free: Free, class_freedom: float = 1.0) -> None:
        """`class_freedom` scales how far the classes' parts of the prior may move; 0 holds them."""
        self.start = start
        sizes = [1, 1, 1, len(start.prior)]
        wanted = [
            free.sharpness,
            bool(np.isfinite(start.precision)),
            free.prior,
            free.prior and class_freedom > 0,
        ]
        self.used = np.repeat(wanted, sizes)
        spreads = [SPREADS[name] for name in ("sharpness", "precision", "total")] + [
            SPREADS["share"] * class_freedom
        ]
        self.spreads = np.repeat(spreads, sizes)[self.used]

    def readout(self, vector: Array) -> CountReadout:
        factors, start = np.ones(len(self.used)), self.start
        factors[self.used] = np.exp(vector)
        return CountReadout(
            start.prior * factors[2] * factors[3:],
            start.frequencies,
            float(start.sharpness * factors[0]),
            float(start.precision * factors[1]),
        )

    def gradient(self, by_logs: Array) -> Array:
        return np.concatenate([by_logs[:2], [by_logs[2:].sum()], by_logs[2:]])[self.used]


def tune(model: KernelCountsPosterior, free: Free, stage: Stage) -> KernelCountsPosterior:
    """Tune on all of the model's rows, at a cost of their number squared for each step."""
    # Very precise rows make the loss so steep in the prior's parts that no other step would be taken.
    # With few observations of each class, its part would be fitted to the very rows that are left out.
    worth = information(model.readout, model.rows.targets)
    per_class = worth * observations(model.rows) / model.rows.targets.n_classes
    class_freedom = min(10 / np.sqrt(worth), (per_class / 7) ** 2, 1.0)
    metrics = MetricSpace(model.kernel, model.rows, free.scales)
    readouts = ReadoutSpace(model.readout, free, class_freedom)
    objective, cut = LeaveOneOut(model.rows), len(metrics.spreads)
    bandwidth = model.bandwidth
    sparseness = np.zeros(len(model.rows)) if bandwidth is None else bandwidth.sparseness(model.rows.points)

    def loss(vector: Array) -> tuple[float, Array]:
        kernel = metrics.kernel(vector[:cut])
        found = objective(kernel, np.exp(vector[-1] * sparseness), readouts.readout(vector[cut:-1]))
        by_metric = metrics.gradient(vector[:cut], kernel, found.by_points, found.by_variance)
        by_rest = readouts.gradient(found.by_readout), [found.by_zoom @ sparseness]
        return found.loss, np.concatenate([by_metric, *by_rest])

    spreads = np.concatenate([metrics.spreads, readouts.spreads, [SPREADS["exponent"]]])
    best, _ = _most_probable(loss, spreads, observations(model.rows), metrics.parts["feature"], stage)
    return replace(
        model,
        kernel=metrics.kernel(best[:cut]),
        readout=readouts.readout(best[cut:-1]),
        bandwidth=None if bandwidth is None else replace(bandwidth, exponent=float(best[-1])),
    )


def tune_readout(
    start: CountReadout, counts: Array, rows: CountedRows, free: Free
) -> tuple[CountReadout, float]:
    """The best sharpness, precision and prior total for given leave-one-out counts, and the loss there."""
    readouts = ReadoutSpace(start, free, class_freedom=0.0)
    weights = rows.targets.weights / rows.targets.weights.sum()

    def loss(vector: Array) -> tuple[float, Array]:
        score = readouts.readout(vector).score(counts, rows.targets, weights)
        return score.loss, readouts.gradient(score.by_logs)

    if not len(readouts.spreads):
        return start, loss(np.empty(0))[0]
    best, value = _most_probable(loss, readouts.spreads, observations(rows))
    return readouts.readout(best), value


def _most_probable(
    loss: Callable[[Array], tuple[float, Array]],
    spreads: Array,
    rows: float,
    heavy: slice = slice(0),
    stage: Stage | None = None,
) -> tuple[Array, float]:
    """Minimise a mean loss over `rows` rows under normal priors round zero, with Student's t on `heavy`."""
    units = np.minimum(2 * spreads, 1.0)
    reach = np.maximum(4 * spreads, 2.0)  # keeps every trial step finite
    units[heavy], reach[heavy] = 1.0, 6.0

    def penalised(steps: Array) -> tuple[float, Array]:
        vector = steps * units
        value, gradient = loss(vector)
        penalty, slope = (vector / spreads) ** 2 / 2, vector / spreads**2
        slope[heavy] *= (_TAIL + 1) / (_TAIL + 2 * penalty[heavy])
        penalty[heavy] = (_TAIL + 1) / 2 * np.log1p(2 * penalty[heavy] / _TAIL)
        return value + penalty.sum() / rows, (gradient + slope / rows) * units

    def watch(intermediate_result: OptimizeResult) -> None:
        if stage is not None:
            stage.record(intermediate_result.fun)
            if not stage.running:
                raise StopIteration

    result = minimize(
        penalised,
        np.zeros(len(spreads)),
        jac=True,
        method="L-BFGS-B",
        bounds=np.column_stack([-reach / units, reach / units]),
        callback=watch,
        options={"ftol": 1e-6, "maxcor": 20},
    )
    return result.x * units, float(result.fun)
