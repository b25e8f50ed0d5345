"""Determinants and solutions, in terms of an LU factorization.

These operators also return their factors, for the backward pass. Depending on its version and on
the layout of a matrix, PyTorch factors the transpose instead, and the backward pass counts on that.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

aten = torch.ops.aten

# PyTorch 2.11 drops this check as dead code, and a singular matrix would then raise no error.
torch.fx.node.has_side_effect(aten._linalg_check_errors.default)


def _factored(a: Any, may_transpose: bool) -> tuple[Any, bool]:
    transposes = may_transpose and a.is_contiguous() and not a.is_complex()
    return torch.linalg.lu_factor_ex(a.mT if transposes else a), transposes


def _parity(pivots: Any) -> Any:
    unmoved = torch.arange(1, pivots.shape[-1] + 1, device=pivots.device)
    return 1 - 2 * ((pivots != unmoved).sum(-1) % 2)


def _determinant(may_transpose: bool, a: Any) -> Any:
    (factors, pivots, _), _ = _factored(a, may_transpose)
    return factors.diagonal(0, -2, -1).prod(-1) * _parity(pivots), factors, pivots


def _log_determinant(may_transpose: bool, a: Any) -> Any:
    (factors, pivots, _), _ = _factored(a, may_transpose)
    diagonal = factors.diagonal(0, -2, -1)
    return diagonal.sgn().prod(-1) * _parity(pivots), diagonal.abs().log().sum(-1), factors, pivots


def _solve(
    may_transpose: bool, a: Any, b: Any, *, left: bool = True, check_errors: bool = False
) -> Any:
    if check_errors:
        return NotImplemented
    (factors, pivots, info), transposes = _factored(a, may_transpose)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    columns = b[..., None] if is_vector else b
    x = torch.linalg.lu_solve(factors, pivots, columns, left=left, adjoint=transposes)
    return x[..., 0] if is_vector else x, factors, pivots, info


def table() -> dict[Any, Any]:
    """Asks each operator what it factors. This matrix needs no pivots, so it shows which."""
    with unset_fake_temporarily():
        a = torch.tensor([[1.0, 0.0], [0.5, 1.0]], dtype=torch.float32, device="cpu")
        probes: dict[Any, tuple[Callable[..., Any], Any]] = {
            aten._linalg_det.default: (_determinant, aten._linalg_det(a)[1]),
            aten._linalg_slogdet.default: (_log_determinant, aten._linalg_slogdet(a)[2]),
            aten._linalg_solve_ex.default: (_solve, aten._linalg_solve_ex(a, a)[1]),
        }
        return {
            operator: functools.partial(function, bool(factors[0, 1] != 0))
            for operator, (function, factors) in probes.items()
        }
