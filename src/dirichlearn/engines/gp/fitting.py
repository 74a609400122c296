"""The default method, start to finish: tune the kernel, solve, and calibrate on rows that tuning did not see."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.blockwise import LargeTable
from dirichlearn.engines.constant import fit_constant
from dirichlearn.engines.gp.calibration import calibrate
from dirichlearn.engines.gp.hyperparameters import KernelSpace, with_length_scales
from dirichlearn.engines.gp.laplace import Laplace
from dirichlearn.engines.gp.parts import Outputs, Parts
from dirichlearn.engines.gp.posterior import GaussianProcessPosterior
from dirichlearn.engines.gp.refinement import BLOCK_ROWS, sample_rows
from dirichlearn.engines.gp.smoother import block_rows
from dirichlearn.engines.gp.solving import Plan, settled, solve
from dirichlearn.engines.gp.spikes import coarse_columns, fit_spikes
from dirichlearn.engines.gp.tuning import BATCH_ROWS, LeaveOneOut, Tuned, tune
from dirichlearn.engines.shortfall import overlooked_doubt
from dirichlearn.engines.widening import Widening
from dirichlearn.features import Design
from dirichlearn.parallel import blocks, parallel_map
from dirichlearn.prediction import Prediction
from dirichlearn.targets import Fold, Targets, folds
from dirichlearn.training import Training

_FOLDS = 4
_BLOCK_ROWS = 512
_SPIKE_ROWS = 50_000


class Fit:
    """One fit on encoded rows.

    A kernel with many parameters flatters the rows that it was tuned on, even left out one at a time. So each
    of a few folds tunes a kernel without its test rows, the link is fitted on those rows, and the model takes
    the average of the kernels. On a large table one fold has test rows enough.
    """

    def __init__(
        self, plan: Plan, design: Design, X: Array, targets: Targets, table: LargeTable | None = None
    ) -> None:
        # Copies of a row are no new evidence, and would have the model pass through it. Only their ratios count.
        self.unit = float(targets.weights.mean()) if plan.tune and not targets.repeats else 1.0
        targets = replace(targets, weights=targets.weights / self.unit)
        self.plan, self.design, self.X, self.targets = plan, design, X, targets
        self.constant = fit_constant(targets, rounds=1)
        self.space = KernelSpace(
            with_length_scales(plan.kernel, X, targets.weights, 2.0), X.shape[1], plan.scales
        )
        noise = plan.noise or 0.1 * plan.kernel.variance
        self.start = Tuned(self.space.start, noise, min(self.constant.precision, 1e10))
        # Held-out rows for calibration: fewer where a row has many counts or shares, more where one label is rife.
        wanted = (
            min(10_000 / targets.n_classes, 1000)
            if targets.has_precision
            else max(1000, 60 / (1 - self.constant.mean.max()))
        )
        self.enough = int(np.clip(wanted, 400, 10_000))
        self.exact = plan.points >= len(X)
        # Where X is only a sample, all else comes from it, and the final solution alone sees these.
        size = BLOCK_ROWS if plan.refined else block_rows(table.size if table else 0)
        self.whole = table.rows(design.matrix, size, self.unit) if table else None

    def run(
        self, training: Training, given: Sequence[Fold] = ()
    ) -> tuple[GaussianProcessPosterior, Prediction]:
        """The posterior, and held-out predictions for the test rows of the `given` folds, or else of some rows."""
        splits = [
            Fold(f.train, f.train_weights / self.unit, f.test, f.test_weights / self.unit) for f in given
        ]
        splits = splits or self._own_folds(training.seed)
        sizes = np.cumsum([len(fold.test) for fold in splits])
        used = min(int(np.searchsorted(sizes, self.enough)) + 1, len(splits))
        splits = splits if given else splits[:used]

        few_parameters = self.X.shape[1] <= 2 or len(self.X) < 30 or not self.plan.tune
        if (few_parameters and self.targets.groups is None) or not len(splits[0].train):
            tuned = self._tuned([self._tune(np.arange(len(self.X)), self.targets.weights, training)])
            parts = self._solve_all(tuned, training)
            outputs = self._left_out(parts, np.concatenate([fold.test for fold in splits]))
        else:
            jobs = [partial(self._tune, fold.train, fold.train_weights) for fold in splits[:used]]
            vectors = training.side_by_side({f"fold {i + 1}": job for i, job in enumerate(jobs)})
            tuned = self._tuned(vectors)
            owns = [self._tuned([vectors[i]]) if i < used > 1 else tuned for i in range(len(splits))]
            # A refinement's leave-one-out is only approximate, and no leave-one-out knows about groups.
            validate = (
                self._by_refitting
                if self.plan.refined or self.targets.groups is not None
                else self._by_leaving_out
            )
            parts, outputs = validate(tuned, splits, owns, training)

        scatter = parts.laplace.scatter if parts.laplace and self.targets.has_precision else None
        link = parts.neutral_link()[0]
        kept = (self.X, self.targets) if self.exact else None
        posterior = GaussianProcessPosterior(self.design, tuned.kernel, parts, link, scatter, kept, self.unit)
        rows = np.concatenate([fold.test for fold in splits])
        weights = np.concatenate([fold.test_weights for fold in splits])
        first = slice(min(sizes[used - 1], 3 * self.enough))
        X, tested = self.X[rows[first]], self.targets.take(rows[first], weights[first])
        posterior = calibrate(posterior, outputs.take(first), X, tested)
        held_out = posterior.calibrated(outputs, self.X[rows])
        # Whoever asks for held-out predictions needs them to be those of the model returned.
        if given:
            return posterior, held_out
        widening = Widening(
            doubt=overlooked_doubt(
                X, tested, held_out[first], len(self.X if self.whole is None else self.whole)
            )
        )
        return self._with_spikes(replace(posterior, widening=widening)), held_out

    def _with_spikes(self, posterior: GaussianProcessPosterior) -> GaussianProcessPosterior:
        """For the closed form on inducing points alone: it has the rows for them, and an exact leave-one-out."""
        parts, targets = posterior.parts, self.targets
        if (
            self.exact
            or parts.laplace
            or parts.neighbours
            or targets.groups is not None
            or not self.plan.tune
        ):
            return posterior
        rows = np.arange(min(len(self.X), _SPIKE_ROWS, 2**21 // targets.n_classes))
        X = self.X[rows, : len(self.design.numeric)]
        if not (columns := coarse_columns(X)):
            return posterior
        logits = posterior.link(self._left_out(parts, rows).inputs)
        return replace(posterior, spikes=fit_spikes(columns, X, logits, targets.take(rows)))

    def _own_folds(self, seed: int) -> list[Fold]:
        """Folds with test rows enough for calibration and not many more; or one of all rows, if none can be had."""
        count = int(np.clip(len(self.X) // (3 * self.enough), _FOLDS, 20))
        most = slice(3 * self.enough)
        splits = [
            f._replace(test=f.test[most], test_weights=f.test_weights[most])
            for f in folds(self.targets, count, seed)
        ]
        rows, weights = np.arange(len(self.X)), self.targets.weights
        return splits or [Fold(rows[:0], weights[:0], rows[most], weights[most])]

    def _tune(self, rows: Array, weights: Array, training: Training) -> Array:
        if not self.plan.tune:
            return np.empty(0)
        steps = self.plan.steps or int(np.clip(0.8 * np.sqrt(len(rows)), 25, 100))
        rows, weights = rows[: steps * BATCH_ROWS[1]], weights[: steps * BATCH_ROWS[1]]
        objective = LeaveOneOut(self.space, self.start, self.X[rows], self.targets.take(rows, weights))
        return tune(objective, steps, self.plan.patience, self.plan.noise is not None, training)

    def _tuned(self, vectors: list[Array]) -> Tuned:
        tuned = self.start.moved(self.space, np.mean(vectors, axis=0)) if self.plan.tune else self.start
        return tuned._replace(noise=self.plan.noise or tuned.noise)

    def _solve_all(self, tuned: Tuned, training: Training, like: Laplace | None = None) -> Parts:
        parts = solve(self.plan, tuned, self.constant.mean, self.X, self.targets, training, like, self.whole)
        whole = not self.whole and len(self.X) <= sample_rows(self.plan.points, self.targets.n_classes)
        return parts if whole else settled(parts, self.X, self.targets, training, self.whole)

    def _left_out(self, parts: Parts, rows: Array) -> Outputs:
        pieces = [rows[piece] for piece in blocks(len(rows), _BLOCK_ROWS)]
        return Outputs.joined(list(parallel_map(partial(parts.leave_out, self.X, self.targets), pieces)))

    def _by_leaving_out(
        self, tuned: Tuned, splits: list[Fold], owns: list[Tuned], training: Training
    ) -> tuple[Parts, Outputs]:
        """The parts, and each fold's test rows left out one by one from all rows, under that fold's kernel."""
        parts = self._solve_all(tuned, training)
        # A fold's own solution only serves calibration, for which single precision is enough.
        rough = self.X.astype(np.float32) if self.exact and not self.targets.repeats else self.X

        def left_out(i: int) -> Outputs:
            if owns[i] is tuned:
                return self._left_out(parts, splits[i].test)
            own = solve(self.plan, owns[i], self.constant.mean, rough, self.targets, training)
            return self._left_out(own, splits[i].test)

        return parts, Outputs.joined(list(parallel_map(left_out, range(len(splits)))))

    def _by_refitting(
        self, tuned: Tuned, splits: list[Fold], owns: list[Tuned], training: Training
    ) -> tuple[Parts, Outputs]:
        """The parts, and each fold's test rows predicted from its training rows, under that fold's kernel."""

        if owns[0] is tuned and not (self.exact or self.plan.closed_form):
            return self._by_settling(tuned, splits, training)

        def refitted(i: int, training: Training) -> tuple[Laplace | None, Outputs]:
            parts = solve(self.plan, owns[i], self.constant.mean, *self._training_side(splits[i]), training)
            return parts.laplace, self._tested(parts, splits[i])

        results = training.side_by_side({f"fold {i + 1}": partial(refitted, i) for i in range(len(splits))})
        first, outputs = results[0][0], Outputs.joined([result[1] for result in results])
        return self._solve_all(tuned, training, like=first), outputs

    def _by_settling(self, tuned: Tuned, splits: list[Fold], training: Training) -> tuple[Parts, Outputs]:
        """The same where one kernel serves all: each fold, and then the whole, starts from the last one's mode."""
        X, targets = self._training_side(splits[0])
        parts, outputs = solve(self.plan, tuned, self.constant.mean, X, targets, training.part("fold 1")), []
        for i, fold in enumerate(splits):
            if i or len(X) > sample_rows(self.plan.points, targets.n_classes):
                parts = settled(parts, *self._training_side(fold), training.part(f"fold {i + 1}"))
            outputs.append(self._tested(parts, fold))
        return settled(parts, self.X, self.targets, training, self.whole), Outputs.joined(outputs)

    def _training_side(self, fold: Fold) -> tuple[Array, Targets]:
        return self.X[fold.train], self.targets.take(fold.train, fold.train_weights)

    def _tested(self, parts: Parts, fold: Fold) -> Outputs:
        pieces = [self.X[fold.test[rows]] for rows in blocks(len(fold.test), _BLOCK_ROWS)]
        return Outputs.joined(list(parallel_map(parts.outputs, pieces)))
