"""The Gaussian process's options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from dirichlearn import limits
from dirichlearn._typing import Array
from dirichlearn.blockwise import LargeTable
from dirichlearn.engines.base import Engine, Posterior
from dirichlearn.engines.gp.fitting import Fit
from dirichlearn.engines.gp.hyperparameters import with_length_scales
from dirichlearn.engines.gp.published import (
    TRAINING_ROWS,
    MarginalLikelihood,
    PublishedPosterior,
    Regression,
    SolvedRegression,
)
from dirichlearn.engines.gp.solving import Plan
from dirichlearn.engines.gp.updating import with_rows
from dirichlearn.engines.screening import screened
from dirichlearn.features import Design, Features
from dirichlearn.kernels import Kernel, as_kernel
from dirichlearn.prediction import Prediction
from dirichlearn.targets import Fold, Targets
from dirichlearn.training import Training

EXACT_ROWS = 2500
REFINED_EXACT_ROWS = 1000
_MOST_FEATURES_FOR_METRIC = 200
_PUBLISHED_BYTES = 2**28  # for the classes' covariance matrices, when the engine chooses their size
_PUBLISHED_ONLY = {"alpha_epsilon": 0.01, "extra_noise": False, "mean": "zero", "kernel_per_class": False}


class GaussianProcess(Engine):
    """A Dirichlet Gaussian process, exact on small tables and through inducing points on large ones.

    Parameters
    ----------
    kernel : "matern32", "matern12", "matern52", "rbf", a sum such as "rbf + matern12", or the same from
        `dirichlearn.kernels`, which also takes length scales and variances to start from.
    scales : "one" length scale, one per "feature", or those and a full "metric". "auto" is the metric for up to
        200 encoded features, and one per feature beyond, where it first drops numbers that are plainly idle.
    method : "closed_form" (labels only), "refined" on the true likelihood, or "published" (labels only).
        "auto" refines counts and shares, pools the two on up to 1,000 labels, and takes the closed form on more.
    inducing : a number of inducing points, "exact", or "auto", which follows the rows and the tuned kernel.
    neighbours : with inducing points on labels, also regress exactly on so many nearest rows, if that lowers
        the held-out loss by 2%. The model then keeps up to 60,000 training rows; 0 never does.
    tune : whether to learn the kernel and the noise.
    noise : a fixed noise variance for the closed form.
    steps : the most steps of tuning. By default it follows the size of the table.
    patience : stop tuning after so many steps without gain, where each step sees all the rows.
    arithmetic : "auto" lets the closed form's pass over 30,000 rows or more run in single precision where its
        checks show that to be safe. "double" never does.

    For the published method alone:

    alpha_epsilon : the concentration that every class has before the label is added.
    extra_noise : True to learn a noise on top of the transform's, or a number to start from.
    mean : the latent prior mean, "zero" or a "constant" per class.
    kernel_per_class : whether each class trains a kernel of its own.
    """

    def __init__(
        self,
        kernel: str | Kernel = "matern32",
        *,
        scales: str = "auto",
        method: str = "auto",
        inducing: int | str = "auto",
        neighbours: int = 32,
        tune: bool = True,
        noise: float | None = None,
        steps: int | None = None,
        patience: int | None = 5,
        arithmetic: str = "auto",
        alpha_epsilon: float = 0.01,
        extra_noise: bool | float = False,
        mean: str = "zero",
        kernel_per_class: bool = False,
    ) -> None:
        self.kernel = kernel
        self.scales = scales
        self.method = method
        self.inducing = inducing
        self.neighbours = neighbours
        self.tune = tune
        self.noise = noise
        self.steps = steps
        self.patience = patience
        self.arithmetic = arithmetic
        self.alpha_epsilon = alpha_epsilon
        self.extra_noise = extra_noise
        self.mean = mean
        self.kernel_per_class = kernel_per_class

    @classmethod
    def published(cls, **options: Any) -> Self:
        """The method of Milios et al. (2018) with their kernel: an RBF with one length scale."""
        return cls(**{"kernel": "rbf", "scales": "one", "method": "published", **options})

    def fit(self, features: Features, targets: Targets, training: Training) -> Posterior:
        plan, design, X = self._prepare(features, targets)
        if self.method == "published":
            return self._fit_published(plan, design, X, targets, training)
        return Fit(plan, design, X, targets).run(training)[0]

    @property
    def samples_large_tables(self) -> bool:
        return self.method != "published"

    def check_large(self) -> None:
        if not self.samples_large_tables:
            raise ValueError("The published method needs the whole table in memory. Leave method at 'auto'.")

    def fit_large(self, table: LargeTable, training: Training) -> Posterior:
        plan, design, X = self._prepare(table.features, table.targets, table.size)
        return Fit(plan, design, X, table.targets, table).run(training)[0]

    def fit_validated(
        self, features: Features, targets: Targets, training: Training, folds: Sequence[Fold]
    ) -> tuple[Posterior, Prediction]:
        if self.method == "published":
            return super().fit_validated(features, targets, training, folds)
        return Fit(*self._prepare(features, targets), targets).run(training, folds)

    def update(self, posterior: Any, features: Features, targets: Targets, training: Training) -> Posterior:
        posterior = replace(posterior, design=posterior.design.covering(features))
        X = posterior.design.matrix(features)
        rows = len(X) + (len(posterior.kept[0]) if posterior.kept else 0)
        refined = self.method != "published" and posterior.parts.laplace is not None
        count = self._points(rows, targets.n_classes, refined)
        grown: Any = with_rows(posterior, X, targets, count, training, self.arithmetic == "double")
        if self.method == "published":
            return grown
        return replace(grown, widening=posterior.widening.grown(grown.parts.mass / posterior.parts.mass))

    def _prepare(self, features: Features, targets: Targets, whole: int = 0) -> tuple[Plan, Design, Array]:
        """`whole` is the size of the table, if these rows are only a sample of it."""
        kernel = as_kernel(self.kernel)
        self._check(targets)
        small = len(targets) <= REFINED_EXACT_ROWS
        refined = self.method == "refined" or (self.method == "auto" and (targets.has_precision or small))
        closed_form = self.method != "refined" and not targets.has_precision
        points = self._points(whole or len(targets), targets.n_classes, refined)
        points = min(points, len(targets) - bool(whole))

        design = Design.fit(features, targets.weights, "standard" if self.method == "published" else "robust")
        if self.tune and self.scales == "auto":
            design = screened(design, features, targets, kernel)
        X = design.matrix(features)
        scales = self.scales
        if scales == "auto":
            scales = "metric" if X.shape[1] <= _MOST_FEATURES_FOR_METRIC else "feature"
        neighbours = self.neighbours if points < len(X) and not refined else 0
        fewer = self.inducing == "auto" and points < len(X) and not refined
        loop = self.tune, self.steps, self.patience
        plan = Plan(
            kernel,
            scales,
            self.noise,
            closed_form,
            refined,
            points,
            neighbours,
            *loop,
            fewer,
            self.arithmetic == "double",
        )
        return plan, design, X

    def _check(self, targets: Targets) -> None:
        self.check_choice("scales", ["auto", "one", "feature", "metric"])
        self.check_choice("method", ["auto", "closed_form", "refined", "published"])
        self.check_choice("arithmetic", ["auto", "double"])
        self.check_choice("mean", ["zero", "constant"])
        for option in ("tune", "kernel_per_class"):
            self.check_choice(option, [True, False])
        self.check_number("inducing", 1, whole=True, also=["auto", "exact"])
        self.check_number("neighbours", 0, whole=True)
        self.check_number("noise", 0, strict=True, also=[None])
        for option in ("steps", "patience"):
            self.check_number(option, 1, whole=True, also=[None])
        self.check_number("alpha_epsilon", 0, strict=True)
        self.check_number("extra_noise", 0, also=[True, False])
        if targets.has_precision and self.method in ("closed_form", "published"):
            raise ValueError(f"method={self.method!r} is for labels. For {targets.kind}, use method='auto'.")
        for option, default in _PUBLISHED_ONLY.items():
            if self.method != "published" and getattr(self, option) != default:
                raise ValueError(f"{option} belongs to the published method. Add method='published'.")
        if self.method == "published" and self.noise is not None:
            raise ValueError("The published method takes its noise from alpha_epsilon and extra_noise.")

    def _points(self, rows: int, classes: int, refined: bool) -> int:
        """How many points the model rests on; all the rows if it is exact. Refuses what would not fit."""
        published = self.method == "published"
        if self.inducing != "auto":
            points = rows if self.inducing == "exact" else min(int(self.inducing), rows)
        elif refined:
            points = rows if rows <= REFINED_EXACT_ROWS else 800
        else:
            points = rows if rows <= EXACT_ROWS else 1000
        per_class = published and (self.kernel_per_class or points < rows)
        if per_class and self.inducing == "auto":
            points = min(points, int(np.sqrt(_PUBLISHED_BYTES / 16 / classes)))

        needed = 8 * points**2 * (6 + 2 * classes * per_class)
        if needed > limits.EXACT_GP_BYTES:
            which = (
                f"An exact GP on {rows:,} rows" if points == rows else f"A GP on {points:,} inducing points"
            )
            raise ValueError(
                f"{which} needs about {needed / 2**30:,.0f} GB of memory, and the limit is "
                f"{limits.EXACT_GP_BYTES / 2**30:.0f} GB. Use inducing='auto', or a number such as inducing=1000."
            )
        return points

    def _fit_published(
        self, plan: Plan, design: Design, X: Array, targets: Targets, training: Training
    ) -> Posterior:
        kernel = with_length_scales(plan.kernel, X, targets.weights, 0.5)
        extra_noise = 0.1 if self.extra_noise is True else float(self.extra_noise)
        classes = np.arange(targets.n_classes)
        solved = []
        for own in classes[:, None] if self.kernel_per_class else [classes]:
            regression = Regression(own, self.alpha_epsilon, kernel, extra_noise, np.zeros(len(own)))
            if self.mean == "constant":
                level = np.average(regression.observations(targets)[1], axis=0, weights=targets.weights)
                regression = replace(regression, prior_mean=level)
            if self.tune:
                sample = X[:TRAINING_ROWS], targets.take(slice(TRAINING_ROWS))
                objective = MarginalLikelihood(regression, plan.scales, self.mean == "constant", *sample)
                part = training.part(f"class {own[0]}") if self.kernel_per_class else training
                regression = objective.trained(self.steps or 200, self.patience, part)
            solved.append(SolvedRegression.of(regression, X, targets, plan.points))
        return PublishedPosterior(design, tuple(solved), (X, targets) if plan.points == len(X) else None)
