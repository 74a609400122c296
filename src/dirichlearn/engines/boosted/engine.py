"""The boosted engine: its options, and the bags' shared course of training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.base import Engine, Posterior
from dirichlearn.engines.boosted.bag import Bag, Mark
from dirichlearn.engines.boosted.posterior import BoostedPosterior, believed, scarcity_of, variance_between
from dirichlearn.engines.boosted.styles import Grounds, Settings
from dirichlearn.engines.boosted.whitening import Whitening
from dirichlearn.engines.constant import fit_constant
from dirichlearn.engines.holding_out import bagging_folds, chance_gain, tested
from dirichlearn.engines.narrowing import NarrowedPosterior, fullest_columns, narrowed
from dirichlearn.engines.optimism import fit_discount
from dirichlearn.engines.precision import learn_precision
from dirichlearn.engines.shortfall import overlooked_doubt
from dirichlearn.engines.widening import Widening
from dirichlearn.features import Design, Features
from dirichlearn.parallel import own_threads, parallel_map
from dirichlearn.prediction import Prediction
from dirichlearn.targets import MAX_PRECISION, MIN_PRECISION, Fold, Targets, folds, probabilities
from dirichlearn.training import Training

_SMALL_CELLS = 20_000
_JUDGED_CELLS = 2**18  # held-out counts or shares that are enough to stop by
_TABLE_CELLS = 2**26  # the size budget of all leaf tables: 256 MB
# Trees learn single rows by heart at little cost to others, and labels above all. Set by interval coverage.
_ERROR_FACTORS = 0.5, 0.65


class Boosted(Engine):
    """Bagged, boosted trees on the likelihood of the targets, with native categories and missing values.

    Parameters
    ----------
    learning_rate : the part of a Newton step that each tree takes. "auto" goes by the size of the table.
    leaves : the most leaves of a large tree; the other styles have a half and a quarter as many.
    min_leaf_rows : about the fewest rows in a leaf.
    penalty : the ridge penalty on leaf values, in units of a typical row's weight.
    bags : the number of folds. One model is trained without each, and stopped by them all together.
    max_rounds : the most trees in a bag.
    patience : the rounds without a gain on held-out rows after which training ends.
    """

    def __init__(
        self,
        *,
        learning_rate: float | str = "auto",
        leaves: int | str = "auto",
        min_leaf_rows: int | str = "auto",
        penalty: float = 0.2,
        bags: int | str = "auto",
        max_rounds: int = 3000,
        patience: int | str = "auto",
    ) -> None:
        self.learning_rate = learning_rate
        self.leaves = leaves
        self.min_leaf_rows = min_leaf_rows
        self.penalty = penalty
        self.bags = bags
        self.max_rounds = max_rounds
        self.patience = patience

    def fit(self, features: Features, targets: Targets, training: Training) -> Posterior:
        self.check_number("bags", 2, whole=True, also=["auto"])
        if targets.groups is not None and np.ptp(targets.groups) == 0:
            targets = replace(targets, groups=None)  # a lone group can only be validated on its own rows
        seed = training.seed
        splits = bagging_folds(targets, seed) if self.bags == "auto" else folds(targets, int(self.bags), seed)
        if not splits:
            # With one row, nothing could show that a tree helps.
            self._settings(targets)
            return fit_constant(targets)
        return self._fit(features, targets, training, splits, alone=True)[0]

    def _settings(self, targets: Targets) -> Settings:
        self.check_number("learning_rate", 0, strict=True, also=["auto"])
        self.check_number("leaves", 2, whole=True, also=["auto"])
        self.check_number("min_leaf_rows", 1, whole=True, also=["auto"])
        self.check_number("penalty", 0, strict=True)
        self.check_number("max_rounds", 1, whole=True)
        self.check_number("patience", 1, whole=True, also=["auto"])

        def chosen(option: float | str, automatic: float) -> float:
            return automatic if isinstance(option, str) else option

        rows = len(targets)
        rate = np.interp(np.log10(rows), [1.5, 2.2, 3.3, 4, 6], [0.5, 0.11, 0.11, 0.15, 0.4])
        # Copies of a row do not make its leaf more reliable. Independent repeats do, so one such row can fill it.
        unit = min(targets.weights.mean(), 1.0) if targets.repeats else targets.weights.mean()
        return Settings(
            learning_rate=float(chosen(self.learning_rate, rate)),
            leaves=int(chosen(self.leaves, np.clip(0.5 * rows**0.5, 16, 128))),
            min_leaf_rows=int(
                chosen(self.min_leaf_rows, 0 if targets.repeats else np.clip(rows // 25, 1, 5))
            ),
            penalty=self.penalty * float(unit),
        )

    def fit_validated(
        self, features: Features, targets: Targets, training: Training, folds: Sequence[Fold]
    ) -> tuple[Posterior, Prediction]:
        """The folds are the bags, so held-out predictions cost no further fit."""
        return self._fit(features, targets, training, folds, alone=False)

    def _fit(
        self, features: Features, targets: Targets, training: Training, folds: Sequence[Fold], alone: bool
    ) -> tuple[Posterior, Prediction]:
        """Only a model that stands `alone` is widened: in a blend, the other members show its errors."""
        columns = fullest_columns(features)
        features = narrowed(features, columns)
        settings, constant = self._settings(targets), fit_constant(targets)
        start = np.log(constant.mean)
        design = Design.fit(replace(features, scale=True), targets.weights, max_levels=0)
        whitening = Whitening.fit(design, features)
        grounds = Grounds(whitening.views(features), features.categorical, settings)
        bags = [
            Bag(grounds, targets, fold, start, (training.seed + 7919 * number) % (2**31 - 1))
            for number, fold in enumerate(folds)
        ]
        rows, held = tested(targets, folds)
        with own_threads(len(targets) * (len(features.columns) + targets.n_classes) < _SMALL_CELLS):
            marks = self._boost(bags, _judged(targets, folds), held, constant.precision, training)
        forests = tuple(parallel_map(lambda i: bags[i].forests(marks[i]), range(len(bags))))
        scarcity = 1 / constant.evidence

        def held_out(number: int) -> tuple[Prediction, Array]:
            """A fold's predictions, and the means from the bags that trained on it."""
            test, bag = folds[number].test, bags[number]
            # Disagreement with the bag that lacked a row would give its target away; the others' does not.
            others = [
                marks[i].logits[_places(b.rows, test, len(targets))]
                for i, b in enumerate(bags)
                if b is not bag
            ]
            own = marks[number].logits[len(bag.targets) :].astype(float)
            trained = np.array(others or [own], float)
            prediction = believed(own, variance_between(trained), scarcity + scarcity_of(marks[number].tally))
            return prediction, probabilities(trained.mean(axis=0))

        predictions, in_sample = zip(*parallel_map(held_out, range(len(bags))), strict=True)
        prediction, seen, widening = Prediction.concatenate(predictions), features.take(rows), Widening()
        if alone:
            factor = _ERROR_FACTORS[targets.has_precision]
            discount = fit_discount(held, prediction, np.concatenate(in_sample), lambda h: factor * h**1.5)
            doubt = overlooked_doubt(seen, held, Widening(discount)(prediction), len(targets))
            widening = Widening(discount, doubt)
        precision = learn_precision(seen, held, prediction, training.seed)
        posterior = BoostedPosterior(start, scarcity, forests, precision, whitening, widening)
        whole = posterior if columns is None else NarrowedPosterior(columns, posterior)
        return whole, precision.applied(prediction, seen)

    def _boost(
        self, bags: list[Bag], judged: list[Targets], held: Targets, precision: float, training: Training
    ) -> list[Mark]:
        """Each bag's state after the number of rounds that is best for them all together."""
        settings = bags[0].settings
        stride = min(2 if len(held) < 100 else 3, self.max_rounds)
        patience = (8 if len(held) < 100 else 36) if self.patience == "auto" else int(self.patience)
        affordable = _TABLE_CELLS // (len(bags) * settings.leaves * (held.n_classes + 1)) * 8 // 5
        steps = max(min(self.max_rounds, affordable) // stride, 1)
        remedy = "Raise Boosted's max_rounds or learning_rate." if self.max_rounds <= affordable else None

        precision = min(precision, MAX_PRECISION)
        best = [bag.mark() for bag in bags]
        loss, turns = np.inf, _Turns(len(bags[0].growers))
        with training.stage("boosting", steps + 1, -(-patience // stride), remedy=remedy) as stage:
            while stage.running:
                before = loss
                if stage.steps:
                    grow = partial(Bag.grow, style=turns.style, rounds=stride, precision=precision)
                    list(parallel_map(grow, bags))
                loss, precision = _held_out_loss(bags, judged, precision)
                if stage.steps:
                    turns.record(before - loss)
                else:
                    first, to_beat = loss, loss - chance_gain(held)
                # Progress is a fifth of a nat over all held-out rows, and a thousandth of the loss. The loss
                # of counts and shares has no natural zero, so there the gain so far sets its scale.
                scale = max((first - loss) / 3, 1.0) if held.has_precision else min(loss, 1.0)
                stage.tolerance = max(0.2 / len(held), 1e-3 * scale)
                if stage.record(loss) and loss < to_beat:
                    best = [bag.mark() for bag in bags]
        return best


class _Turns:
    """The styles of tree take turns, and one that gains less on held-out rows waits up to six times as long."""

    def __init__(self, styles: int) -> None:
        self.due, self.gain = np.zeros((2, max(styles, 1)))

    @property
    def style(self) -> int:
        return int(np.argmin(self.due))

    def record(self, gain: float) -> None:
        style = self.style
        self.gain *= 0.9
        self.gain[style] = gain
        self.due[style] += np.clip((max(self.gain.max(), 0.0) / max(gain, 1e-12)) ** 2, 1, 6)


def _places(rows: Array, wanted: Array, count: int) -> Array:
    places = np.zeros(count, dtype=np.intp)
    places[rows] = np.arange(len(rows))
    return places[wanted]


def _judged(targets: Targets, splits: Sequence[Fold]) -> list[Targets]:
    """For each bag, the targets of the held-out rows that decide when to stop."""
    most = max(_JUDGED_CELLS // targets.n_classes, 2000) // len(splits) if targets.has_precision else None
    return [targets.take(fold.test[:most], fold.test_weights[:most]) for fold in splits]


def _held_out_loss(bags: list[Bag], judged: list[Targets], precision: float) -> tuple[float, float]:
    """The mean loss, and the precision after a Newton step on it. Training rows would overstate that."""

    def means(precision: float) -> Array:
        def sums(number: int) -> Array:
            targets = judged[number]
            at = targets.derivatives(bags[number].held_out[: len(targets)].astype(float), np.log(precision))
            return np.array([at.value, at.precision_gradient, at.precision_curvature]) @ targets.weights

        each = parallel_map if len(judged[0]) * judged[0].n_classes > 10_000 else map
        return np.sum(list(each(sums, range(len(bags)))), axis=0) / sum(
            targets.weights.sum() for targets in judged
        )

    value, slope, curvature = means(precision)
    if not judged[0].has_precision:
        return -value, precision
    step = np.clip(slope / (abs(curvature) + 1e-12), -1, 1)
    moved = float(np.clip(precision * np.exp(step), MIN_PRECISION, MAX_PRECISION))
    step = np.log(moved / precision)
    # The parabola is good enough for a short step.
    return -(value + step * (slope - step * curvature / 2) if abs(step) < 0.05 else means(moved)[0]), moved
