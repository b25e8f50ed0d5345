from typing import Protocol

from turnout._core import Tensor, _Integers, _Operand, _Unary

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
gelu: _Unary
conv1d: _Convolution
conv2d: _Convolution
conv3d: _Convolution
max_pool1d: _Pool
max_pool2d: _Pool
max_pool3d: _Pool
avg_pool1d: _Pool
avg_pool2d: _Pool
avg_pool3d: _Pool

def softmax(x: _Operand, axis: int = -1) -> Tensor: ...
def log_softmax(x: _Operand, axis: int = -1) -> Tensor: ...
def layer_norm(
    x: _Operand, weight: _Operand | None = None, bias: _Operand | None = None, eps: float = 1e-5
) -> Tensor: ...
def rms_norm(x: _Operand, weight: _Operand | None = None, eps: float = 1e-6) -> Tensor: ...
def linear(x: _Operand, weight: _Operand, bias: _Operand | None = None) -> Tensor: ...
def embedding(indices: _Operand, weight: _Operand) -> Tensor: ...
def cross_entropy(logits: _Operand, target: _Operand) -> Tensor: ...
