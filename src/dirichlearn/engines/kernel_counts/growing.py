"""From a model tuned on a sample to one on the whole table."""

from dataclasses import replace

import numpy as np

from dirichlearn._typing import Array
from dirichlearn.engines.kernel_counts.cells import FEWEST_OPENED, MergedCells
from dirichlearn.engines.kernel_counts.posterior import KernelCountsPosterior
from dirichlearn.engines.kernel_counts.sums import CountedRows
from dirichlearn.engines.kernel_counts.tuning import Free, tune_readout
from dirichlearn.kernels import Kernel
from dirichlearn.targets import Targets
from dirichlearn.training import Training

EXACT_ROWS = 10_000
ROUGH = 0.015  # a tolerance that is enough for choosing a width
_CHECKED_ROWS = 300
_NARROWING = 0.75
_AUTOMATIC = 0.005, 0.03  # the range of the automatic tolerance


def sample(targets: Targets, size: int) -> tuple[Array, Array]:
    """About `size` of the shuffled rows, with weights that undo the larger share given to rare labels."""
    if len(targets) <= size or targets.kind != "labels":
        return np.arange(min(size, len(targets))), targets.weights[:size]
    members = np.bincount(targets.values)
    quota = np.minimum(members, np.ceil(np.maximum(members / len(targets), 0.25 / len(members)) * size))
    order = np.argsort(targets.values, kind="stable")
    rank = np.arange(len(order)) - (np.cumsum(members) - members)[targets.values[order]]
    rows = np.sort(order[rank < quota[targets.values[order]]])
    thinning = members / np.maximum(quota, 1) * size / len(targets)
    return rows, targets.weights[rows] * thinning[targets.values[rows]]


def with_cells(
    model: KernelCountsPosterior, checked: CountedRows, tolerance: float | str
) -> KernelCountsPosterior:
    """Open just enough cells to keep the rows `checked` within `tolerance`; with too many, sum exactly."""
    if len(model.rows) <= EXACT_ROWS or not tolerance:
        return model
    cells, rows = (model.cells, model.rows) if model.cells else MergedCells.split(model.kernel, model.rows)
    exact = replace(model, rows=rows, cells=None, approximation_error=0.0)
    checked = checked.take(slice(_CHECKED_ROWS))
    sums = exact.left_out(checked)
    truth = model.readout.mean(sums.counts)
    if isinstance(tolerance, str):
        # The mean total variation that the luck of the rows gives these sums, of which a third adds little.
        luck = np.sqrt(truth * (1 - truth) / (2 * np.pi * (1 + sums.effective_size[:, None]))).sum(axis=1)
        tolerance = float(np.clip(np.median(luck) / 3, *_AUTOMATIC))
    opened = FEWEST_OPENED
    while opened <= len(cells.sizes) // 3:
        merged = replace(exact, cells=replace(cells, opened=opened))
        errors = np.abs(model.readout.mean(merged.left_out(checked).counts) - truth).sum(axis=1) / 2
        if errors.mean() + 2 * errors.std() / np.sqrt(len(errors)) <= tolerance:
            return replace(merged, approximation_error=float(errors.mean()))
        opened *= 2
    return exact


def narrowed(
    model: KernelCountsPosterior, held: CountedRows, free: Free, training: Training
) -> KernelCountsPosterior:
    """More rows want a narrower kernel: shrink it for as long as the rows `held` are predicted better."""
    best = trial = model
    with training.stage("narrowing", max_steps=12 if free.scales else 1, patience=1, tolerance=1e-5) as stage:
        while stage.running:
            readout, loss = tune_readout(trial.readout, trial.left_out(held).counts, held, free)
            if stage.record(loss):
                best = replace(trial, readout=readout)
            terms = (replace(term, length_scale=term.length_scale * _NARROWING) for term in best.kernel.terms)
            cells = best.cells and replace(best.cells, radii=best.cells.radii / _NARROWING)
            trial = replace(best, kernel=Kernel(tuple(terms)), cells=cells)
    return best
