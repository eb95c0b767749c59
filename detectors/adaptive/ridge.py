"""Kernel ridge regression, with leave-group-out predictions in closed form for any targets."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import blas, cho_factor, cho_solve, lapack
from scipy.sparse.linalg import splu
from sklearn.utils.extmath import safe_sparse_dot

from arena.toolkit import Floats, Ints

Matrix = NDArray[np.float32]
FOLD_COUNT = 8
_DENSE_FREQUENCY = 1 / 24  # a more frequent feature multiplies faster in a dense matrix


def multiply_rows(left: sparse.csr_array, right: sparse.csr_array) -> Matrix:
    """Return the inner product of each row of `left` with each row of `right`."""
    is_dense = np.bincount(right.indices, minlength=right.shape[1]) > _DENSE_FREQUENCY * right.shape[0]
    rare, frequent = np.flatnonzero(~is_dense), np.flatnonzero(is_dense)
    products: Matrix = safe_sparse_dot(left[:, rare], right[:, rare].T.tocsr(), dense_output=True)
    dense = right[:, frequent].toarray()
    products += (dense if left is right else left[:, frequent].toarray()) @ dense.T
    return products


class Ridge:
    """A regression on `kernel`, which it overwrites. Rows with equal `groups` are held out together.

    Targets have a column for each fold, and `folds` has each row's.
    """

    def __init__(self, kernel: Matrix, penalty: float, groups: Ints) -> None:
        kernel[np.diag_indices_from(kernel)] += penalty
        factor = lapack.spotrf(kernel.T, overwrite_a=True)[0]
        self._inverse = lapack.spotri(factor, overwrite_c=True)[0]  # only its upper triangle is set
        self.folds = groups % FOLD_COUNT
        self._fold_factors, entries = [], []
        for rows in (np.flatnonzero(self.folds == fold) for fold in range(FOLD_COUNT)):
            block = self._inverse[np.ix_(rows, rows)]
            self._fold_factors.append((rows, cho_factor(block)))
            first, second = np.nonzero(groups[rows, None] == groups[rows])
            entries.append(
                (block[np.minimum(first, second), np.maximum(first, second)], rows[first], rows[second])
            )
        values, *indices = map(np.concatenate, zip(*entries, strict=True))
        self._group_blocks = splu(sparse.csc_array((values.astype(float), indices)))

    def fit(self, targets: Floats) -> tuple[Floats, Floats]:
        """Return the dual coefficients, and each row's prediction by the regression without its group."""
        duals = blas.ssymm(1.0, self._inverse, targets).astype(float)
        return duals, targets - self._group_blocks.solve(duals)

    def mask_folds(self, targets: Floats) -> Floats:
        """Replace each fold's `targets`, in its own column, by predictions, so that `fit` ignores them."""
        duals, targets = blas.ssymm(1.0, self._inverse, targets), targets.copy()
        for fold, (rows, factor) in enumerate(self._fold_factors):
            targets[rows, fold] -= cho_solve(factor, duals[rows, fold])
        return targets


class PartialRidge(Ridge):
    """A regression on the first `count` rows of `kernel`, which also predicts the other rows."""

    def __init__(self, kernel: Matrix, penalty: float, groups: Ints, count: int) -> None:
        super().__init__(kernel[:count, :count].copy(), penalty, groups[:count])
        self._cross_kernel = kernel[count:, :count].copy()

    def fit(self, targets: Floats) -> tuple[Floats, Floats]:
        duals, predictions = super().fit(targets)
        others = self._cross_kernel @ duals.astype(np.float32)
        return np.vstack([duals, np.zeros(others.shape)]), np.vstack([predictions, others])
