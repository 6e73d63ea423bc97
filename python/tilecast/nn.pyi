from collections.abc import Sequence
from typing import Literal, TypeAlias, final

from numpy.typing import ArrayLike

from tilecast._core import Tensor

_Sizes: TypeAlias = int | Sequence[int]
_Padding: TypeAlias = _Sizes | Literal["same", "valid"]

@final
class Prepared:
    def __call__(self, input: ArrayLike) -> Tensor: ...

def relu(input: ArrayLike, inplace: bool = False) -> Tensor: ...

relu6 = relu
selu = relu
silu = relu
mish = relu
hardsigmoid = relu
hardswish = relu

def sigmoid(input: ArrayLike) -> Tensor: ...

logsigmoid = sigmoid
tanh = sigmoid

def gelu(input: ArrayLike, approximate: Literal["none", "tanh"] = "none") -> Tensor: ...
def leaky_relu(input: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor: ...
def elu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Tensor: ...
def hardtanh(
    input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor: ...
def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor: ...
def prelu(input: ArrayLike, weight: ArrayLike) -> Tensor: ...
def softmax(input: ArrayLike, dim: int = ..., *, axis: int = ...) -> Tensor: ...

log_softmax = softmax

def embedding(input: ArrayLike, weight: ArrayLike) -> Tensor: ...
def linear(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: str | None = None,
) -> Tensor: ...
def prepare_linear(
    weight: ArrayLike, bias: ArrayLike | None = None, *, activation: str | None = None
) -> Prepared: ...
def prepare_conv(
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: _Sizes = 1,
    padding: _Padding = 0,
    dilation: _Sizes = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
) -> Prepared: ...
def prepare_conv_transpose(
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: _Sizes = 1,
    padding: _Sizes = 0,
    output_padding: _Sizes = 0,
    groups: int = 1,
    dilation: _Sizes = 1,
    *,
    activation: str | None = None,
) -> Prepared: ...
def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: _Sizes = 1,
    padding: _Padding = 0,
    dilation: _Sizes = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
) -> Tensor: ...

conv2d = conv1d
conv3d = conv1d

def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: _Sizes = 1,
    padding: _Sizes = 0,
    output_padding: _Sizes = 0,
    groups: int = 1,
    dilation: _Sizes = 1,
    *,
    activation: str | None = None,
) -> Tensor: ...

conv_transpose2d = conv_transpose1d
conv_transpose3d = conv_transpose1d

def max_pool1d(
    input: ArrayLike,
    kernel_size: _Sizes,
    stride: _Sizes | None = None,
    padding: _Sizes = 0,
    dilation: _Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor: ...

max_pool2d = max_pool1d
max_pool3d = max_pool1d

def avg_pool1d(
    input: ArrayLike,
    kernel_size: _Sizes,
    stride: _Sizes | None = None,
    padding: _Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor: ...

avg_pool2d = avg_pool1d
avg_pool3d = avg_pool1d

def adaptive_max_pool1d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Tensor: ...

adaptive_max_pool2d = adaptive_max_pool1d
adaptive_max_pool3d = adaptive_max_pool1d
adaptive_avg_pool1d = adaptive_max_pool1d
adaptive_avg_pool2d = adaptive_max_pool1d
adaptive_avg_pool3d = adaptive_max_pool1d

def layer_norm(
    input: ArrayLike,
    normalized_shape: _Sizes,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor: ...
def rms_norm(
    input: ArrayLike,
    normalized_shape: _Sizes,
    weight: ArrayLike | None = None,
    eps: float | None = None,
) -> Tensor: ...
def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor: ...
def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor: ...
def instance_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor: ...
def interpolate(
    input: ArrayLike,
    size: _Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor: ...
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor: ...
