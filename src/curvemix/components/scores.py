"""Eigenpairs and scores of a fitted model, whichever method made it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from curvemix.components.algebra.blup import (
    LEAST_NOISE,
    Batch,
    Posterior,
    batches,
    solve_each,
)
from curvemix.components.algebra.eigen import Eigen, covariance_root, decompose, spanned
from curvemix.components.algebra.holes import Holes, few_holes
from curvemix.components.algebra.on_grid import MaskedGrams
from curvemix.components.model import ComponentModel
from curvemix.components.reporting import quadrature
from curvemix.data import Curves
from curvemix.linalg.blocks import Block
from curvemix.linalg.residuals import residual_blocks
from curvemix.progress import Progress


@dataclass(frozen=True)
class Sample:
    """Curves to score."""

    data: Curves
    rows: np.ndarray
    x: np.ndarray
    counts: np.ndarray
    """Observed points of each of the `rows`."""
    participants: np.ndarray | None
    products: np.ndarray | None = None
    """Their residuals times the model's basis, if known."""

    @classmethod
    def fitted(cls, model: ComponentModel) -> Sample:
        design, known = model.inputs.design, model.projections
        products = None if known is None else known.products
        codes = model.inputs.participants
        return cls(design.data, design.rows, design.x, design.counts, codes, products)

    def take(self, places: np.ndarray) -> Sample:
        """The curves at these positions among `rows`."""
        codes = self.participants
        if codes is not None:
            codes = np.unique(codes[places], return_inverse=True)[1]
        return Sample(self.data, self.rows[places], self.x[places], self.counts[places], codes)

    @property
    def codes(self) -> np.ndarray:
        return np.arange(len(self.rows)) if self.participants is None else self.participants


@dataclass(frozen=True)
class Scores:
    """Per level: (participant or curve, component) predictions, and their standard errors."""

    values: list[np.ndarray]
    se: list[np.ndarray]
    failed: np.ndarray
    """The participants, or with one level the curves, whose system could not be solved."""


class Components:
    """Every eigenpair of each level, of which the first `model.ranks` are reported."""

    def __init__(self, model: ComponentModel, mean_error: np.ndarray | None = None) -> None:
        """`mean_error` has further loadings, which all of a participant's curves share."""
        self.model = model
        self.grid, self.weights = quadrature(model.inputs.design.data, model.times)
        self.levels: list[Eigen] = []
        for root in map(covariance_root, model.covariances):
            functions = spanned(model.basis, root).evaluate(self.grid)
            turned = decompose(np.eye(root.shape[1]), functions, self.weights)
            self.levels.append(Eigen(turned.values, root @ turned.loadings))
        sizes = [len(level.values) for level in self.levels]
        self.ranks = [min(pair) for pair in zip(model.ranks, sizes, strict=True)]
        extra = np.zeros((model.basis.size, 0)) if mean_error is None else mean_error
        self.beyond = extra[:, :0] if model.estimated is None else model.estimated.beyond
        self.loadings = np.hstack([extra, *(level.loadings for level in self.levels), self.beyond])
        self.n_mean = extra.shape[1]
        self.functions = spanned(model.basis, self.loadings)
        self.n_shared = self.n_mean + sum(sizes[:-1])
        starts = self.n_mean + np.cumsum(sizes) - sizes
        self.reported = [start + np.arange(k) for start, k in zip(starts, self.ranks, strict=True)]
        self.variance = sum(level.values.sum() for level in self.levels) / self.weights.sum()
        self.noise = max(model.noise_variance, LEAST_NOISE * self.variance, 1e-300)

    def covariance(self, level: int, t: np.ndarray) -> np.ndarray:
        """(time, time): a level's whole covariance."""
        root = self.root(level, t)
        return np.asarray(root @ root.T)

    def root(self, level: int, t: np.ndarray) -> np.ndarray:
        """(time, R) of that covariance."""
        root = self.levels[level].loadings
        if level == len(self.levels) - 1:
            root = np.hstack([root, self.beyond])
        return spanned(self.model.basis, root).evaluate(t)

    def eigenfunctions(self, level: int, t: np.ndarray) -> np.ndarray:
        """(component, time): those that are reported."""
        eigen, rank = self.levels[level], self.ranks[level]
        unit = eigen.loadings[:, :rank] / np.sqrt(eigen.values[:rank])
        return spanned(self.model.basis, unit).evaluate(t).T

    def score(self, sample: Sample) -> Scores:
        """Best linear predictions from the full covariances, jointly within each participant."""
        columns = np.concatenate(self.reported)
        sd = np.sqrt(np.concatenate([level.values for level in self.levels]))[columns]
        values, se = np.empty((2, len(sample.rows), len(columns)))
        done = np.zeros(len(sample.rows), bool)
        for rows, mean, variance in self._from_holes(sample):
            values[rows], se[rows] = mean[..., columns] * sd, np.sqrt(variance[..., columns]) * sd
            done[rows] = True
        for batch, posterior in self.posteriors(sample, done=done):
            values[batch.rows] = posterior.mean[..., columns] * sd
            se[batch.rows] = np.linalg.norm(posterior.root[..., columns, :], axis=-1) * sd
        failed = np.unique(sample.codes[np.isnan(values).any(axis=1)])
        if sample.participants is None:
            return Scores([values], [se], failed)
        first, k = np.unique(sample.participants, return_index=True)[1], self.ranks[0]
        return Scores([values[first, :k], values[:, k:]], [se[first, :k], se[:, k:]], failed)

    def at(self, t: np.ndarray) -> np.ndarray:
        """(..., R) every loading, at times of any shape."""
        return self.functions.evaluate(t.ravel()).reshape(*t.shape, self.functions.size)

    def _from_holes(self, sample: Sample) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Rows, and the scores' means and variances, where curves lack few of a grid's times."""
        grid, size = sample.data.grid, self.functions.size
        if grid is None or (sample.counts == len(grid)).all():
            return
        on_grid, n_lost = self.at(grid), len(grid) - sample.counts
        # What fails here is left to `posteriors`, which finds the participant.
        with suppress(np.linalg.LinAlgError):
            holes = Holes(on_grid, self.n_shared, self.noise)
            for rows in few_holes(sample.codes, n_lost, size - self.n_shared, 4 * size):
                missing = np.empty((rows.size, len(grid)), bool)
                products = np.empty((rows.size, size))
                for part, _, (residuals,) in self._residuals(sample, rows.ravel()):
                    missing[part] = lost = np.isnan(residuals)
                    np.copyto(residuals, 0, where=lost)
                    products[part] = residuals @ on_grid
                yield rows, *holes.score(missing, products.reshape(*rows.shape, size))

    def _residuals(self, sample: Sample, rows: np.ndarray) -> Iterator[Block]:
        blocks = sample.data.blocks(self.model.inputs.design.responses, sample.rows[rows])
        mean = spanned(self.model.mean.basis, self.model.mean.coefficients.T)
        return residual_blocks(blocks, sample.x[rows], mean, np.eye(mean.size))

    def posteriors(
        self, sample: Sample, cells: int = 0, shareable: bool = True, done: np.ndarray | None = None
    ) -> Iterator[tuple[Batch, Posterior]]:
        """Of the standardised scores, in batches that leave room for `cells` a curve."""
        grid, size = sample.data.grid, self.functions.size
        on_grid = None if grid is None else self.at(grid)
        complete = sample.counts == (len(grid) if grid is not None and shareable else -1)
        known = None if sample.products is None else sample.products @ self.loadings
        memory = max(4 * size**2, cells), max(4 * size, 4 * cells // max(size, 1))
        with Progress("Scoring", len(sample.rows)) as tick:
            for batch in batches(sample.codes, complete, memory, done):
                shape, rows = batch.rows.shape, batch.rows.ravel()
                if batch.complete and known is not None:
                    assert on_grid is not None
                    grams, products = (on_grid.T @ on_grid)[None], known[rows]
                else:
                    grams, products = self._sums(sample, rows, on_grid, batch.complete)
                grams = grams.reshape(*((1, 1) if batch.complete else shape), size, size)
                products = products.reshape(*shape, size)
                yield batch, solve_each(grams, products, self.n_shared, self.noise)
                tick(len(rows))

    def _sums(
        self, sample: Sample, rows: np.ndarray, on_grid: np.ndarray | None, complete: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """F'F, once if the curves are `complete`, and F'r, over each curve's observed points."""
        size = self.functions.size
        grams, products = (
            np.empty((1 if complete else len(rows), size, size)),
            np.empty((len(rows), size)),
        )
        if on_grid is not None:
            grams[:], masked_grams = on_grid.T @ on_grid, MaskedGrams(on_grid)
        for part, times, (residuals,) in self._residuals(sample, rows):
            missing = np.isnan(residuals)
            np.copyto(residuals, 0, where=missing)
            if on_grid is None:
                functions = self.at(times) * ~missing[..., None]
                grams[part] = functions.mT @ functions
                products[part] = np.einsum("ntr,nt->nr", functions, residuals)
                continue
            products[part] = residuals @ on_grid
            if 4 * np.count_nonzero(missing) > missing.size:
                grams[part] = masked_grams(~missing)
            elif not complete:
                grams[part] -= masked_grams(missing)
        return grams, products
