from collections.abc import Sequence
from typing import Literal, TypeAlias, final

from numpy.typing import ArrayLike

from tilecast._core import Tensor

_Input: TypeAlias = Tensor | ArrayLike
_Sizes: TypeAlias = int | Sequence[int]
_Padding: TypeAlias = _Sizes | Literal["same", "valid"]

@final
class Prepared:
    def __call__(self, input: _Input) -> Tensor: ...

def relu(input: _Input, inplace: bool = False) -> Tensor: ...

relu6 = relu
selu = relu
silu = relu
mish = relu
hardsigmoid = relu
hardswish = relu

def sigmoid(input: _Input) -> Tensor: ...

logsigmoid = sigmoid
tanh = sigmoid

def gelu(input: _Input, approximate: Literal["none", "tanh"] = "none") -> Tensor: ...
def leaky_relu(input: _Input, negative_slope: float = 0.01, inplace: bool = False) -> Tensor: ...
def elu(input: _Input, alpha: float = 1.0, inplace: bool = False) -> Tensor: ...
def hardtanh(
    input: _Input, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor: ...
def softplus(input: _Input, beta: float = 1.0, threshold: float = 20.0) -> Tensor: ...
def prelu(input: _Input, weight: _Input) -> Tensor: ...
def softmax(input: _Input, dim: int = ..., *, axis: int = ...) -> Tensor: ...

log_softmax = softmax

def embedding(input: _Input, weight: _Input) -> Tensor: ...
def linear(
    input: _Input, weight: _Input, bias: _Input | None = None, *, activation: str | None = None
) -> Tensor: ...
def prepare_linear(
    weight: _Input, bias: _Input | None = None, *, activation: str | None = None
) -> Prepared: ...
def prepare_conv(
    weight: _Input,
    bias: _Input | None = None,
    stride: _Sizes = 1,
    padding: _Padding = 0,
    dilation: _Sizes = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
) -> Prepared: ...
def prepare_conv_transpose(
    weight: _Input,
    bias: _Input | None = None,
    stride: _Sizes = 1,
    padding: _Sizes = 0,
    output_padding: _Sizes = 0,
    groups: int = 1,
    dilation: _Sizes = 1,
    *,
    activation: str | None = None,
) -> Prepared: ...
def conv1d(
    input: _Input,
    weight: _Input,
    bias: _Input | None = None,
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
    input: _Input,
    weight: _Input,
    bias: _Input | None = None,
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
    input: _Input,
    kernel_size: _Sizes,
    stride: _Sizes | None = None,
    padding: _Sizes = 0,
    dilation: _Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor: ...

max_pool2d = max_pool1d
max_pool3d = max_pool1d

def avg_pool1d(
    input: _Input,
    kernel_size: _Sizes,
    stride: _Sizes | None = None,
    padding: _Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor: ...

avg_pool2d = avg_pool1d
avg_pool3d = avg_pool1d

def adaptive_max_pool1d(input: _Input, output_size: int | Sequence[int | None]) -> Tensor: ...

adaptive_max_pool2d = adaptive_max_pool1d
adaptive_max_pool3d = adaptive_max_pool1d
adaptive_avg_pool1d = adaptive_max_pool1d
adaptive_avg_pool2d = adaptive_max_pool1d
adaptive_avg_pool3d = adaptive_max_pool1d

def layer_norm(
    input: _Input,
    normalized_shape: _Sizes,
    weight: _Input | None = None,
    bias: _Input | None = None,
    eps: float = 1e-5,
) -> Tensor: ...
def rms_norm(
    input: _Input, normalized_shape: _Sizes, weight: _Input | None = None, eps: float | None = None
) -> Tensor: ...
def group_norm(
    input: _Input,
    num_groups: int,
    weight: _Input | None = None,
    bias: _Input | None = None,
    eps: float = 1e-5,
) -> Tensor: ...
def batch_norm(
    input: _Input,
    running_mean: _Input | None,
    running_var: _Input | None,
    weight: _Input | None = None,
    bias: _Input | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor: ...
def instance_norm(
    input: _Input,
    running_mean: _Input | None = None,
    running_var: _Input | None = None,
    weight: _Input | None = None,
    bias: _Input | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor: ...
def interpolate(
    input: _Input,
    size: _Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor: ...
def scaled_dot_product_attention(
    query: _Input,
    key: _Input,
    value: _Input,
    attn_mask: _Input | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor: ...
