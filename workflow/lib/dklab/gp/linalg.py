"""Operations on symmetric matrices, by the faster library, and without waiting for a GPU.

On one thread of an AMD processor, SciPy's LAPACK factors twice as fast as torch's. It stays on one
thread, so torch takes the large matrices where it has several.
"""

from collections.abc import Iterator

import torch
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from torch import Tensor

__all__ = [
    "BLOCK_CELLS",
    "add_gram_matrix",
    "factor_matrices",
    "invert_factors",
    "iterate_upper_blocks",
    "mirror_upper_triangle",
]

MAX_SERIAL_ORDER, MAX_SERIAL_THREAD_COUNT = 1024, 2
MIN_SCIPY_INVERSE_ORDER = 400
BLOCK_CELLS = 50_000  # a block stays in the processor's cache


def factor_matrices(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return column-major lower factors, with arbitrary upper triangles, and which succeeded.

    Only the upper triangles of `matrices` are read.
    """
    # The transposes hand LAPACK the column-major layout that it would otherwise copy into.
    if not _uses_scipy(matrices):
        factors, info = torch.linalg.cholesky_ex(matrices.mT)
        return factors, info == 0
    factors = matrices.clone(memory_format=torch.contiguous_format).mT
    arrays = factors.numpy()
    potrf = get_lapack_funcs("potrf", dtype=arrays.dtype)
    codes = [potrf(array, lower=True, clean=False, overwrite_a=True)[1] for array in arrays]
    return factors, torch.tensor([code == 0 for code in codes])


def invert_factors(factors: Tensor) -> Tensor:
    """Return the inverse matrices, given factors from `factor_matrices`, which it overwrites."""
    if not factors.is_cpu:
        return _invert_by_substitution(factors)
    if not _uses_scipy(factors) or factors.shape[1] < MIN_SCIPY_INVERSE_ORDER:
        return torch.cholesky_inverse(factors, out=factors).mT
    for factor in factors:
        array = factor.numpy()
        get_lapack_funcs("potri", dtype=array.dtype)(array, lower=True, overwrite_c=True)
        mirror_upper_triangle(factor.mT)
    return factors.mT


def add_gram_matrix(matrix: Tensor, half: Tensor) -> None:
    """Add half half' to a contiguous matrix, at least on and above its diagonal."""
    if _uses_scipy(matrix):
        array = matrix.numpy().T
        syrk = get_blas_funcs("syrk", dtype=array.dtype)
        syrk(1.0, half.numpy(), beta=1.0, c=array, lower=True, overwrite_c=True)
    else:
        matrix.addmm_(half, half.mT)


def iterate_upper_blocks(matrix: Tensor) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and columns of cache-sized blocks that cover the upper triangle."""
    start, size = 0, len(matrix)
    while start < size:
        stop = size if matrix.is_cuda else start + max(BLOCK_CELLS // (size - start), 16)
        yield slice(start, stop), slice(start, None)
        start = stop


def mirror_upper_triangle(matrix: Tensor) -> Tensor:
    """Make a matrix symmetric, in place."""
    for rows, _ in iterate_upper_blocks(matrix):
        matrix[rows.stop :, rows] = matrix[rows, rows.stop :].mT
        matrix[rows, rows] = matrix[rows, rows].triu() + matrix[rows, rows].triu(1).mT
    return matrix


def _uses_scipy(matrices: Tensor) -> bool:
    is_small = matrices.shape[-1] <= MAX_SERIAL_ORDER
    return matrices.is_cpu and (is_small or torch.get_num_threads() <= MAX_SERIAL_THREAD_COUNT)


def _invert_by_substitution(factors: Tensor) -> Tensor:
    """As `torch.cholesky_inverse`, which reads its error codes on the host and so stalls a GPU."""
    identity = torch.eye(factors.shape[-1], dtype=factors.dtype, device=factors.device)
    half = torch.linalg.solve_triangular(factors, identity.expand_as(factors), upper=False)
    return half.mT @ half
