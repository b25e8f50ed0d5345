from collections.abc import Sequence
from typing import Literal, NamedTuple, overload

from turnout._core import DType, Tensor, _Integers, _Operand

class CholeskyResult(NamedTuple):
    L: Tensor
    info: Tensor

class LUResult(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor

class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor

class PivotedQRResult(NamedTuple):
    Q: Tensor
    R: Tensor
    P: Tensor

class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor

class LeftEigResult(NamedTuple):
    eigenvalues: Tensor
    left_eigenvectors: Tensor
    eigenvectors: Tensor

class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor

class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor

class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor

class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor

class PolyfitResult(NamedTuple):
    coefficients: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor
    rcond: float

def cholesky(x: _Operand, *, upper: bool = False) -> Tensor: ...
def cholesky_ex(x: _Operand, *, upper: bool = False) -> CholeskyResult: ...
def lu(x: _Operand, *, p_indices: bool = False) -> LUResult: ...
@overload
def qr(
    x: _Operand,
    mode: Literal["reduced", "economic", "complete", "full"] = "reduced",
    *,
    pivoting: Literal[False] = False,
) -> QRResult: ...
@overload
def qr(
    x: _Operand,
    mode: Literal["reduced", "economic", "complete", "full"] = "reduced",
    *,
    pivoting: Literal[True],
) -> PivotedQRResult: ...
@overload
def qr(x: _Operand, mode: Literal["r"], *, pivoting: Literal[False] = False) -> Tensor: ...
@overload
def qr(x: _Operand, mode: Literal["r"], *, pivoting: Literal[True]) -> tuple[Tensor, Tensor]: ...
@overload
def eig(x: _Operand, *, left: Literal[False] = False) -> EigResult: ...
@overload
def eig(x: _Operand, *, left: Literal[True]) -> LeftEigResult: ...
def eigvals(x: _Operand) -> Tensor: ...
def eigh(x: _Operand, UPLO: str = "L") -> EighResult: ...
def eigvalsh(x: _Operand, UPLO: str = "L") -> Tensor: ...
def svd(x: _Operand, full_matrices: bool = True) -> SVDResult: ...
def svdvals(x: _Operand) -> Tensor: ...
def solve(
    a: _Operand, b: _Operand, *, assume_a: str = "general", lower: bool = False, left: bool = True
) -> Tensor: ...
def solve_triangular(
    a: _Operand,
    b: _Operand,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    left: bool = True,
) -> Tensor: ...
def inv(x: _Operand) -> Tensor: ...
def det(x: _Operand) -> Tensor: ...
def slogdet(x: _Operand) -> SlogdetResult: ...
def pinv(x: _Operand, *, rtol: _Operand | None = None) -> Tensor: ...
def matrix_rank(x: _Operand, *, rtol: _Operand | None = None) -> Tensor: ...
def lstsq(a: _Operand, b: _Operand, rcond: _Operand | None = None) -> LstsqResult: ...
def vector_norm(
    x: _Operand, *, axis: _Integers | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor: ...
def matrix_norm(
    x: _Operand, *, keepdims: bool = False, ord: float | str | None = "fro"
) -> Tensor: ...
def norm(
    x: _Operand,
    ord: float | str | None = None,
    axis: _Integers | None = None,
    keepdims: bool = False,
) -> Tensor: ...
def cond(x: _Operand, p: float | str | None = None) -> Tensor: ...
def rcond(x: _Operand, p: float | str = 1) -> Tensor: ...
def cross(x: _Operand, y: _Operand, *, axis: int = -1) -> Tensor: ...
def diagonal(x: _Operand, *, offset: int = 0) -> Tensor: ...
def trace(x: _Operand, *, offset: int = 0, dtype: DType | None = None) -> Tensor: ...
def matrix_power(x: _Operand, n: int) -> Tensor: ...
def outer(x: _Operand, y: _Operand) -> Tensor: ...
def matmul(x: _Operand, y: _Operand, *, out_dtype: DType | None = None) -> Tensor: ...
def matrix_transpose(x: _Operand) -> Tensor: ...
def tensordot(x: _Operand, y: _Operand, axes: int | Sequence[_Integers] = 2) -> Tensor: ...
def vecdot(x: _Operand, y: _Operand, *, axis: int = -1) -> Tensor: ...
def issymmetric(
    a: _Operand, atol: float | None = None, rtol: float | None = None, *, skew: bool = False
) -> Tensor: ...
def ishermitian(
    a: _Operand, atol: float | None = None, rtol: float | None = None, *, skew: bool = False
) -> Tensor: ...
def bandwidth(a: _Operand) -> tuple[Tensor, Tensor]: ...
def reverse_cuthill_mckee(graph: _Operand, symmetric_mode: bool = False) -> Tensor: ...
