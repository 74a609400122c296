"""The blend's options, and the fitting of its members."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dirichlearn.engines import ENGINES, resolve_engine
from dirichlearn.engines.auto.novelty import Novelty
from dirichlearn.engines.auto.posterior import BlendMember, BlendPosterior
from dirichlearn.engines.auto.weighing import curvature_discount, log_loss, weigh
from dirichlearn.engines.base import Engine
from dirichlearn.engines.boosted.engine import Boosted
from dirichlearn.engines.constant import fit_constant
from dirichlearn.engines.holding_out import bagging_folds, tested
from dirichlearn.engines.linear import Linear
from dirichlearn.engines.narrowing import fit_narrowed, narrowed
from dirichlearn.engines.precision import PrecisionModel
from dirichlearn.engines.shortfall import overlooked_doubt
from dirichlearn.engines.widening import Widening
from dirichlearn.features import Features
from dirichlearn.targets import Targets
from dirichlearn.training import Step, Training

_SMOOTHING = 0.2  # labels
_NAMES = {path.partition(".")[2]: name for name, path in ENGINES.items()}


class Auto(Engine):
    """A blend of engines, weighted by their predictions for held-out rows. Those that do not help are dropped.

    Parameters
    ----------
    engines : the candidates, as names or as objects with options. They are fitted in this order.
    time_budget : seconds for the fit, shared among the candidates. Each stops training when its share is
        spent, and any that cannot start in time is left out. With a budget, results depend on the machine.
    """

    def __init__(
        self,
        engines: Sequence[str | Engine] = ("linear", "gp", "boosted"),
        *,
        time_budget: float | None = None,
    ) -> None:
        self.engines = engines
        self.time_budget = time_budget

    def _candidates(self) -> dict[str, Engine]:
        if not isinstance(self.engines, list | tuple) or not self.engines:
            raise ValueError(f"Auto's engines is {self.engines!r}. Give a list, such as ['gp', 'boosted'].")
        engines = [resolve_engine(engine) for engine in self.engines]
        names = [_NAMES.get(type(engine).__name__, type(engine).__name__) for engine in engines]
        return {
            f"{name} {names[: place + 1].count(name)}" if names.count(name) > 1 else name: engine
            for place, (name, engine) in enumerate(zip(names, engines, strict=True))
        }

    def fit(self, features: Features, targets: Targets, training: Training) -> BlendPosterior:
        self.check_number("time_budget", 0, strict=True, also=[None])
        candidates = self._candidates()
        end = min(training.deadline, time.monotonic() + (self.time_budget or np.inf))
        splits, constant = bagging_folds(targets, training.seed), fit_constant(targets)
        novelty = Novelty.fit(features, targets)

        def turns() -> Iterator[tuple[str, Engine, Training]]:
            for place, (name, engine) in enumerate(candidates.items()):
                now = time.monotonic()
                if not place or now <= end:
                    # Half a share is kept back for the work that follows an engine's last step.
                    deadline = now + (end - now) / (len(candidates) - place + 0.5)
                    yield name, engine, replace(training.part(name), deadline=deadline)

        if not splits:  # one row, or one group
            fits = {name: engine.fit(features, targets, own) for name, engine, own in turns()}
            equal = tuple(BlendMember(name, 1 / len(fits), np.nan, fit) for name, fit in fits.items())
            return BlendPosterior(
                equal, constant.mean, PrecisionModel(constant.precision), novelty, np.nan, np.nan
            )

        rows, held = tested(targets, splits)
        members: dict[str, BlendMember] = {}
        held_out = []
        for name, engine, own in turns():
            if members and isinstance(engine, Boosted) and not targets.has_precision:
                own = _giving_up(own, min(member.log_loss for member in members.values()), targets.n_classes)
            if novelty.columns is None or isinstance(engine, Linear):
                posterior, prediction = engine.fit_validated(features, targets, own, splits)
            else:
                posterior, prediction = fit_narrowed(engine, novelty.columns, features, targets, own, splits)
            members[name] = BlendMember(name, 0.0, log_loss(prediction, held), posterior)
            held_out.append(prediction)

        bagged = np.array([isinstance(candidates[name], Boosted) for name in members])
        seen = features.take(rows)
        blend = weigh(held_out, bagged, seen, held, constant, training.seed)
        widening = Widening(curvature_discount(blend, held_out, [candidates[name] for name in members]))
        doubt = overlooked_doubt(
            narrowed(seen, novelty.columns), held, widening(blend.held_out), len(targets)
        )
        for name, weight, kept in zip(list(members), blend.weights, blend.kept, strict=True):
            member = members[name]
            members[name] = replace(
                member, weight=float(weight), posterior=member.posterior if kept else None
            )
        listed = tuple(members.get(name, BlendMember(name, 0.0, np.nan, None)) for name in candidates)
        smoothing = 0.0 if targets.has_precision else _SMOOTHING / max(len(targets), targets.weights.sum())
        losses = blend.log_loss, blend.base_log_loss
        return BlendPosterior(
            listed,
            constant.mean,
            blend.precision,
            novelty,
            *losses,
            smoothing,
            replace(widening, doubt=doubt),
        )


def _giving_up(training: Training, best: float, classes: int) -> Training:
    """End boosting once it is heading for over twice the `best` log loss, from where it would add almost nothing.

    The forecast is that the loss falls again by the factor that it fell over the last half of the steps.
    """
    losses = []

    def callback(step: Step) -> bool:
        losses.append(step.loss)
        hopeless = len(losses) >= max(30, classes) and step.loss**2 > 2.2 * best * losses[len(losses) // 2]
        return bool(training.callback is not None and training.callback(step)) or hopeless

    return replace(training, callback=callback)
