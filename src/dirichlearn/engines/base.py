"""What every engine provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from dirichlearn._typing import Array
from dirichlearn.errors import listing
from dirichlearn.features import Features
from dirichlearn.parallel import blocks, parallel_map
from dirichlearn.prediction import Prediction
from dirichlearn.stored import Stored
from dirichlearn.targets import Fold, Targets
from dirichlearn.training import Training


class Posterior(Stored, ABC):
    """A fitted model, as a frozen dataclass of plain data.

    Its methods get one block of rows at a time, from several threads at once. A row's answer must not depend
    on the other rows of its block.
    """

    block_rows: ClassVar[int] = 4096

    @abstractmethod
    def predict(self, features: Features) -> Prediction: ...

    def predict_mean(self, features: Features) -> Array:
        """`predict(features).mean`. Override it where that can be had with less work."""
        return self.predict(features).mean

    def predict_all(self, features: Features) -> Prediction:
        """`predict` for any number of rows."""
        return Prediction.concatenate(list(parallel_map(self.predict, self.split(features))))

    def predict_all_means(self, features: Features) -> Array:
        """`predict_mean` for any number of rows."""
        return np.concatenate(list(parallel_map(self.predict_mean, self.split(features))))

    def split(self, features: Features) -> list[Features]:
        size = min(self.block_rows, max(2**23 // len(features.columns), 64))
        return [features.take(rows) for rows in blocks(len(features), size)]


class Engine(BaseEstimator, ABC):
    """Options, stored as scikit-learn does, and a way to fit.

    An engine that can add rows also defines `update(posterior, features, targets, training)`, which returns a
    new posterior and gives the estimators `partial_fit`. One that can fit a table that comes in blocks, from
    files or from Dask, defines `fit_large(table, training)`.
    """

    @abstractmethod
    def fit(self, features: Features, targets: Targets, training: Training) -> Posterior:
        """Learn from distinct, shuffled rows with positive weights, leaving `self` unchanged."""

    def fit_validated(
        self, features: Features, targets: Targets, training: Training, folds: Sequence[Fold]
    ) -> tuple[Posterior, Prediction]:
        """The posterior of `fit`, and held-out predictions for each fold's test rows in turn.

        This refits for every fold. An engine that validates itself anyway overrides it, and may leave out
        its `Widening`, since a blend fits its own.
        """

        def held_out(fold: Fold) -> Prediction:
            rows = targets.take(fold.train, fold.train_weights)
            posterior = self.fit(features.take(fold.train), rows, training.unwatched())
            return posterior.predict_all(features.take(fold.test))

        posterior = self.fit(features, targets, training)
        return posterior, Prediction.concatenate(list(parallel_map(held_out, folds)))

    def check_choice(self, option: str, choices: Collection[object]) -> None:
        value = getattr(self, option)
        if not any(type(value) is type(choice) and value == choice for choice in choices):
            raise ValueError(
                f"{type(self).__name__}'s {option} is {value!r}. Give one of {listing(choices)}."
            )

    def check_number(
        self,
        option: str,
        least: float,
        whole: bool = False,
        strict: bool = False,
        also: Collection[object] = (),
    ) -> None:
        """Require a finite number from `least` up (above it if `strict`), or one of `also`."""
        value = getattr(self, option)
        if isinstance(value, Integral if whole else Real) and not isinstance(value, bool):
            if np.isfinite(float(value)) and (float(value) > least if strict else float(value) >= least):
                return
        elif isinstance(value, str | bool | None) and value in also:
            return
        wanted = f"a {'whole ' * whole}number {'above' if strict else 'of at least'} {least:g}"
        others = f", or {listing(also)}" if also else ""
        raise ValueError(f"{type(self).__name__}'s {option} is {value!r}. Give {wanted}{others}.")
