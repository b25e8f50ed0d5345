from typing import Protocol

from turnout._core import Tensor, _Generator, _Integers, _Operand, _Unary

class _Convolution(Protocol):
    def __call__(
        self,
        x: _Operand,
        weight: _Operand,
        bias: _Operand | None = None,
        stride: _Integers = 1,
        padding: _Integers = 0,
        dilation: _Integers = 1,
        groups: int = 1,
    ) -> Tensor: ...

class _TransposedConvolution(Protocol):
    def __call__(
        self,
        x: _Operand,
        weight: _Operand,
        bias: _Operand | None = None,
        stride: _Integers = 1,
        padding: _Integers = 0,
        output_padding: _Integers = 0,
        groups: int = 1,
        dilation: _Integers = 1,
    ) -> Tensor: ...

class _Pool(Protocol):
    def __call__(
        self,
        x: _Operand,
        kernel_size: _Integers,
        stride: _Integers | None = None,
        padding: _Integers = 0,
    ) -> Tensor: ...

relu: _Unary
sigmoid: _Unary
silu: _Unary
step: _Unary
conv1d: _Convolution
conv2d: _Convolution
conv3d: _Convolution
conv_transpose1d: _TransposedConvolution
conv_transpose2d: _TransposedConvolution
conv_transpose3d: _TransposedConvolution
max_pool1d: _Pool
max_pool2d: _Pool
max_pool3d: _Pool
avg_pool1d: _Pool
avg_pool2d: _Pool
avg_pool3d: _Pool

def gelu(x: _Operand, approximate: str = "none") -> Tensor: ...
def softplus(x: _Operand, beta: float = 1, threshold: float = 20) -> Tensor: ...
def softmax(x: _Operand, axis: int = -1) -> Tensor: ...
def log_softmax(x: _Operand, axis: int = -1) -> Tensor: ...
def layer_norm(
    x: _Operand, weight: _Operand | None = None, bias: _Operand | None = None, eps: float = 1e-5
) -> Tensor: ...
def rms_norm(x: _Operand, weight: _Operand | None = None, eps: float = 1e-6) -> Tensor: ...
def group_norm(
    x: _Operand,
    num_groups: int,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    eps: float = 1e-5,
) -> Tensor: ...
def batch_norm(
    x: _Operand,
    running_mean: _Operand | None,
    running_var: _Operand | None,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor | None, Tensor | None]: ...
def rope(
    x: _Operand,
    offset: _Operand = 0,
    *,
    base: float = 10000,
    interleaved: bool = False,
    scale: float = 1,
    dims: int | None = None,
) -> Tensor: ...
def dropout(
    x: _Operand, p: float = 0.5, training: bool = True, *, generator: _Generator | None = None
) -> Tensor: ...
def linear(x: _Operand, weight: _Operand, bias: _Operand | None = None) -> Tensor: ...
def embedding(indices: _Operand, weight: _Operand) -> Tensor: ...
def cross_entropy(logits: _Operand, target: _Operand, *, ignore_index: int = -100) -> Tensor: ...
def scaled_dot_product_attention(
    query: _Operand,
    key: _Operand,
    value: _Operand,
    attn_mask: _Operand | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = True,
    alibi_slopes: _Operand | None = None,
    left_window: int | None = None,
    right_window: int | None = None,
    softcap: float = 0,
    key_length: _Operand | None = None,
    query_offset: _Operand | None = None,
) -> Tensor: ...
