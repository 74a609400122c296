"""The options of the kernel-counts engine, and the order of its steps."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from dirichlearn import limits
from dirichlearn._typing import Array
from dirichlearn.engines.base import Engine
from dirichlearn.engines.kernel_counts.bandwidth import LocalBandwidth, with_length_scales
from dirichlearn.engines.kernel_counts.calibration import calibrated
from dirichlearn.engines.kernel_counts.growing import ROUGH, narrowed, sample, with_cells
from dirichlearn.engines.kernel_counts.information import least_progress, observations
from dirichlearn.engines.kernel_counts.metric import MOST_MIXED_FEATURES
from dirichlearn.engines.kernel_counts.posterior import KernelCountsPosterior, Neighbours
from dirichlearn.engines.kernel_counts.readout import CountReadout, smoothed_frequencies
from dirichlearn.engines.kernel_counts.sums import CountedRows
from dirichlearn.engines.kernel_counts.tuning import Free, tune
from dirichlearn.engines.screening import screened
from dirichlearn.features import Design, Features
from dirichlearn.kernels import Kernel, as_kernel
from dirichlearn.targets import MAX_PRECISION, Targets, fit_precision
from dirichlearn.training import Training

_HELD_ROWS = 2000  # for choices made on the whole table
# The starting width, by whether it will be tuned. From a narrow start, tuning misses wide, sharpened kernels.
_WIDTHS = {False: 0.7, True: 1.7}
_FEW_ROWS = 200  # below this, a local bandwidth is mostly noise


class KernelCounts(Engine):
    """A prior plus the training rows' counts, each weighted by its kernel to the row being predicted.

    Parameters
    ----------
    kernel : a name such as "rbf" or "rbf + matern32", or a kernel from `dirichlearn.kernels`. Its length
        scales and variances are where tuning starts.
    prior : the concentration of every class, one for each class, or "learned". "auto" is "learned" when
        tuning. Otherwise it is one observation shared equally or, if the length scale is not given either, a
        small part of a typical count.
    tune : whether to choose hyperparameters by leave-one-out. Without it, and with a given prior, the
        concentrations are exactly prior + sum of kernel * counts.
    scales : what tuning fits: "one" length scale, one for each "feature", or a full "metric". "auto" is the
        most that the table's shape supports, after dropping the plainly idle numbers of a wide table.
    adaptive : whether tuning may widen the kernel where rows are sparse.
    sharpen : whether tuning may raise the counts to a power, to undo the flattening of an average.
    class_weights : whether to multiply each class's counts by the published (N - N_c) / N. That favours rare
        classes, so the probabilities are no longer calibrated.
    row_precision : the overdispersion that limits what a row of counts or shares is worth. "auto" learns it,
        unless kernel and prior are both fixed: then the rows count as given.
    tolerance : on tables of over 10,000 distinct rows, the mean error in probability (total variation) that
        merging far rows may cause. "auto" is a third of the error that the luck of the rows causes anyway,
        from 0.005 to 0.03. 0 keeps every sum exact.
    tuning_rows : the size of the sample that the kernel is tuned on; "auto" is 1,000 to 2,500.
    max_steps, patience : tuning ends after `max_steps`, or after `patience` steps without progress.
    """

    def __init__(
        self,
        kernel: str | Kernel = "matern32",
        *,
        prior: Any = "auto",
        tune: bool = True,
        scales: str = "auto",
        adaptive: bool = True,
        sharpen: bool = True,
        class_weights: bool = False,
        row_precision: float | str = "auto",
        tolerance: float | str = "auto",
        tuning_rows: int | str = "auto",
        max_steps: int = 200,
        patience: int = 3,
    ) -> None:
        self.kernel = kernel
        self.prior = prior
        self.tune = tune
        self.scales = scales
        self.adaptive = adaptive
        self.sharpen = sharpen
        self.class_weights = class_weights
        self.row_precision = row_precision
        self.tolerance = tolerance
        self.tuning_rows = tuning_rows
        self.max_steps = max_steps
        self.patience = patience

    def fit(self, features: Features, targets: Targets, training: Training) -> KernelCountsPosterior:
        kernel = as_kernel(self.kernel)
        prior = self._given_prior(kernel, targets.n_classes)
        self._check_options()
        design = Design.fit(features, targets.weights)
        if self.tune and self.scales == "auto":
            design = screened(design, features, targets, kernel)
        points = design.matrix(features)
        free = Free(self._scales(points.shape[1]), prior is None, self.tune and self.sharpen)
        trained = self.tune or (free.prior and self.prior == "learned")
        plain = not (self.tune or free.prior)
        given = self.row_precision if targets.has_precision else "auto"
        row_precision = None if isinstance(given, str) else float(given)
        learn_worth = targets.has_precision and row_precision is None and not plain

        chosen, weights = sample(targets, self._tuning_rows(points.shape[1]) if trained else len(targets))
        rows = CountedRows.of(
            points[chosen], targets.take(chosen, weights), 1.0 if learn_worth else row_precision
        )
        kernel = with_length_scales(kernel, rows.points, _WIDTHS[self.tune])
        frequencies = smoothed_frequencies(rows)
        readout = CountReadout(frequencies if prior is None else prior, frequencies)
        model = KernelCountsPosterior(design, kernel, rows, readout, row_precision)
        if not plain:
            model = _started(model, free.prior)
        if trained:
            model = self._tuned(_on_rows(model, rows.points, rows.targets, free, learn_worth), free, training)
        model = _on_rows(model, points, targets, free, learn_worth)

        # The last rows took no part in tuning a large table, so they are not flattered by it.
        held = model.rows.take(slice(-_HELD_ROWS, None))
        if len(chosen) < len(targets):
            model = narrowed(with_cells(model, held, self.tolerance and ROUGH), held, free, training)
        model = with_cells(model, held, self.tolerance)
        return replace(calibrated(model, held, plain, free.prior), balanced=self.class_weights)

    def update(
        self, posterior: KernelCountsPosterior, features: Features, targets: Targets, training: Training
    ) -> KernelCountsPosterior:
        return posterior.with_rows(features, targets)

    def neighbours(self, posterior: KernelCountsPosterior, features: Features, count: int) -> Neighbours:
        return posterior.neighbours(features, count)

    def _tuned(self, model: KernelCountsPosterior, free: Free, training: Training) -> KernelCountsPosterior:
        rows = model.rows
        if self.tune and self.adaptive and len(rows) >= _FEW_ROWS:
            model = replace(model, bandwidth=LocalBandwidth.fit(rows.points))
        progress = least_progress(model.readout, rows)
        remedy = "Raise max_steps, or tune less with scales='feature'."
        with training.stage("tuning", self.max_steps, self.patience, progress, remedy) as stage:
            return tune(model, free, stage)

    def _scales(self, features: int) -> str | None:
        if not self.tune:
            return None
        if self.scales == "auto":
            return "metric" if features <= MOST_MIXED_FEATURES else "feature"
        if self.scales == "metric":
            remedy = "Use scales='feature'."
            limits.check(features, 4 * MOST_MIXED_FEATURES, "encoded features for a full metric", remedy)
        return self.scales

    def _tuning_rows(self, features: int) -> int:
        if not isinstance(self.tuning_rows, str):
            return self.tuning_rows
        # Few features need few rows to settle their scales, and very many make each pair of rows dear.
        return max(min(300 * features, 2500, int(40_000 / np.sqrt(features))), 1000)

    def _given_prior(self, kernel: Kernel, classes: int) -> Array | None:
        if isinstance(self.prior, str) and self.prior in ("auto", "learned"):
            fixed = not self.tune and all(term.length_scale is not None for term in kernel.terms)
            return np.full(classes, 1 / classes) if fixed and self.prior == "auto" else None
        prior = np.asarray(self.prior, dtype=object)
        if prior.shape not in ((), (classes,)) or not all(
            isinstance(a, Real) and 0 < float(a) < np.inf for a in prior.flat
        ):
            raise ValueError(
                f"KernelCounts's prior is {self.prior!r}. Give a positive number, one for each of the "
                f"{classes} classes in the order of `classes_`, 'learned' or 'auto'."
            )
        return np.full(classes, prior, dtype=float)

    def _check_options(self) -> None:
        for option in ("tune", "adaptive", "sharpen", "class_weights"):
            self.check_choice(option, (True, False))
        self.check_choice("scales", ("auto", "one", "feature", "metric"))
        self.check_number("row_precision", 0, strict=True, also=("auto",))
        self.check_number("tolerance", 0, also=("auto",))
        self.check_number("tuning_rows", 10, whole=True, also=("auto",))
        self.check_number("max_steps", 1, whole=True)
        self.check_number("patience", 1, whole=True)


def _started(model: KernelCountsPosterior, learn_prior: bool) -> KernelCountsPosterior:
    """Put a learned prior well below the typical count, and the precision at its best for this kernel."""
    rows = model.rows.take(slice(200))
    counts, readout = model.left_out(rows).counts, model.readout
    if learn_prior:
        # The second part keeps a handful of rows from claiming certainty.
        one_row = model.kernel.variance * np.median(rows.mass)
        total = 0.03 * np.median(counts.sum(axis=1)) + one_row / observations(model.rows)
        readout = replace(readout, prior=total * readout.frequencies)
    precision = np.inf
    if rows.targets.has_precision:
        precision = min(fit_precision(rows.targets, readout.mean(counts)), MAX_PRECISION)
    return replace(model, readout=replace(readout, precision=precision))


def _on_rows(
    model: KernelCountsPosterior, points: Array, targets: Targets, free: Free, learn_worth: bool
) -> KernelCountsPosterior:
    """The model on these rows, which may take their worth from its precision. A learned prior follows."""
    worth = model.readout.precision if learn_worth else model.row_precision
    rows = CountedRows.of(points, targets, worth)
    change = np.median(rows.mass / rows.targets.weights) / np.median(
        model.rows.mass / model.rows.targets.weights
    )
    prior = model.readout.prior * (change if free.prior else 1.0)
    readout = replace(model.readout, prior=prior, frequencies=smoothed_frequencies(rows))
    return replace(model, rows=rows, readout=readout, row_precision=worth)
