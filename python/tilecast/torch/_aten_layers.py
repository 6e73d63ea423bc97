"""The table's products, norms, softmax and attention, with their gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from tilecast.torch._aten_elementwise import scaled
from tilecast.torch._builder import Builder, Operand, Size, Value, require
from tilecast.torch._table import decomposes, lowers

Lazy = Value | Callable[[], Value]


def _unmerged(x: Value, own_axes: int) -> Value:
    """x with the leading axes that PyTorch merged for a product, which may have taken a copy."""
    own = x.shape[-own_axes:]
    return next((y for y in x.bases if y.rank > x.rank and y.shape[-own_axes:] == own), x)


def _product(a: Value, b: Value) -> Value:
    if a.rank == 2:
        a = _unmerged(a, 1)
    elif _unmerged(a, 2).shape[:-2] == _unmerged(b, 2).shape[:-2]:
        a, b = _unmerged(a, 2), _unmerged(b, 2)
    return (a.widened() @ b.widened()).shaped([*a.shape[:-1], b.shape[-1]])


@lowers("mm bmm")
def _mm(g: Builder, a: Value, b: Value) -> Value:
    return _product(a, b).reshape(g.shape)


@lowers("addmm baddbmm")
def _addmm(g: Builder, c: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    product = _product(a, b) if c.rank <= 1 else _mm(g, a, b)
    result = scaled(product, alpha)
    if beta != 0:
        result = result + scaled(c.widened(), beta)
    return result.shaped(product.shape).reshape(g.shape)


def _softmax(type: str) -> Callable[..., Value]:
    return lambda g, x, axis, *_: x.to(g.dtype).at_least_1d().apply(type, axis=axis)


lowers("_softmax")(_softmax("Softmax"))
lowers("_log_softmax")(_softmax("LogSoftmax"))


@lowers("_safe_softmax")
def _safe_softmax(g: Builder, x: Value, axis: int) -> Value:
    """Gives 0 for a row that is masked throughout."""
    x = x.to(g.dtype).at_least_1d()
    masked = x.reduce("ReduceMax", [axis], True).equals(-math.inf)
    return x.apply("Softmax", axis=axis).where(~masked, 0)


@lowers("_softmax_backward_data")
def _softmax_backward(g: Builder, grad: Value, y: Value, axis: int, _: Any) -> Value:
    grad, y = grad.widened().at_least_1d(), y.widened()
    return (grad - (grad * y).reduce("ReduceSum", [axis], True)) * y


def _affine(x: Value, weight: Value | None, bias: Value | None, axes_after: int = 0) -> Value:
    def spread(values: Value) -> Value:
        return values.reshape([*values.shape] + [1] * axes_after)

    x = x * spread(weight) if weight else x
    return x + spread(bias) if bias else x


def _statistics(x: Value, first: int, epsilon: float, keep: bool) -> tuple[Lazy, Lazy]:
    """The mean and the reciprocal deviation over the axes from `first` on."""
    axes = range(first, x.rank)

    def mean(keep: bool) -> Value:
        return x.reduce("ReduceMean", axes, keep)

    def reciprocal_deviation() -> Value:
        deviation = x - mean(True)
        variance = (deviation * deviation).reduce("ReduceMean", axes, keep)
        return 1 / (variance + epsilon).apply("Sqrt")

    return lambda: mean(keep), reciprocal_deviation


@lowers("native_layer_norm")
def _layer_norm(
    g: Builder, x: Value, shape: Sequence[Size], weight: Value, bias: Value, epsilon: float
) -> tuple[Lazy, ...]:
    x, first = x.widened(), x.rank - len(shape)
    factors = [factor.to(x.dtype) for factor in (weight, bias) if weight and factor]
    y = g.native("Normalize", x, *factors, axis=-len(shape), epsilon=float(epsilon))
    return y if weight else _affine(y, None, bias), *_statistics(x, first, epsilon, True)


@lowers("native_layer_norm_backward")
def _layer_norm_backward(
    g: Builder,
    grad: Value,
    x: Value,
    shape: Sequence[Size],
    mean: Value,
    scale: Value,
    weight: Value | None,
    *_: Any,
) -> tuple[Lazy, ...]:
    grad, first = grad.widened(), x.rank - len(shape)
    outer, inner = range(first), range(first, x.rank)
    normal = (x.widened() - mean) * scale
    inward = _affine(grad, weight, None)
    along = (inward * normal).reduce("ReduceMean", inner, True)
    return (
        (inward - inward.reduce("ReduceMean", inner, True) - normal * along) * scale,
        lambda: (grad * normal).reduce("ReduceSum", outer),
        lambda: grad.reduce("ReduceSum", outer),
    )


@lowers("native_group_norm")
def _group_norm(g: Builder, x: Value, weight: Value, bias: Value, *sizes: Any) -> tuple[Lazy, ...]:
    images, channels, pixels, groups, epsilon = sizes
    grouped = x.widened().reshape([images, groups, channels // groups * pixels])
    y = g.native("Normalize", grouped, epsilon=float(epsilon)).reshape(x.shape)
    return _affine(y, weight, bias, x.rank - 2), *_statistics(grouped, 2, epsilon, False)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    g: Builder, x: Value, weight: Value, bias: Value, mean: Value, variance: Value, *numbers: Any
) -> tuple[Lazy, ...]:
    _, epsilon = numbers
    factor = _affine(1 / (variance.widened() + epsilon).apply("Sqrt"), weight, None)
    shift = _affine(-(factor * mean), None, bias)
    nothing = g.full([0], 0, x.dtype)
    return _affine(x.widened(), factor, shift, x.rank - 2), nothing, nothing


def _scores(g: Builder, q: Value, k: Value, causal: bool, mask: Value | None, scale: Any) -> Value:
    scores = q.widened() @ _repeat_heads(k, q).transpose(-1, -2)
    scores = scores * scale if scale is not None else scores / _root(g, q.shape[-1])
    if causal:
        visible = g.positions(k.shape[-2]) <= g.positions(q.shape[-2]).unsqueeze(1)
        scores = scores.where(visible, -math.inf)
    return scores + mask if mask else scores


def _root(g: Builder, size: Size) -> Value:
    return g.lift(size, torch.float64).apply("Sqrt")


def _repeat_heads(x: Value, queries: Value) -> Value:
    batch, heads, *rest = x.shape
    groups = x.unsqueeze(2).expand([batch, heads, queries.shape[1] // heads, *rest])
    return groups.reshape([batch, queries.shape[1], *rest])


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    g: Builder, q: Value, k: Value, v: Value, dropout: float, causal: bool, **options: Any
) -> tuple[Lazy, ...]:
    require(dropout == 0, "dropout is random")
    mask, scale = options["attn_mask"], options["scale"]

    def log_sum_exp() -> Value:
        scores = _scores(g, q, k, causal, mask, scale)
        top = scores.reduce("ReduceMax", [-1])
        total = (scores - top.unsqueeze(-1)).apply("Exp").reduce("ReduceSum", [-1])
        return (top + total.apply("Log")).where(~top.equals(-math.inf), 0)

    if q.dtype == torch.float64 or not isinstance(scale, float | None):
        weights = _safe_softmax(g, _scores(g, q, k, causal, mask, scale), -1)
        return weights @ _repeat_heads(v, q), log_sum_exp
    # ONNX pads a mask that has too few columns, where PyTorch broadcasts it.
    full = mask and mask.expand([*mask.shape[:-1], k.shape[-2]])
    attributes = {} if scale is None else {"scale": scale}
    return g.op("Attention", q, k, v, full, is_causal=causal, **attributes), log_sum_exp


@decomposes("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(*args: Any, attn_mask: Any = None, scale: Any = None) -> tuple[Any, ...]:
    """Computes the weights again, so that the forward graph saves nothing but Q, K and V."""
    dtype, causal = args[0].dtype, args[7]
    grad, q, k, v, y = (x.to(torch.promote_types(dtype, torch.float32)) for x in args[:5])
    heads, group = k.shape[1], q.shape[1] // k.shape[1]
    if group != 1:
        k, v = (x.repeat_interleave(group, 1) for x in (k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = q @ k.mT * scale
    if causal:
        queries, keys = (torch.arange(size, device=q.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(keys > queries[:, None], -math.inf)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        weights = torch.ops.aten._safe_softmax(scores + attn_mask, -1)
    inward = (grad @ v.mT - (grad * y).sum(-1, keepdim=True)) * weights * scale
    grads = [_by_position(*pair) for pair in ((inward, k), (inward.mT, q), (weights.mT, grad))]
    if group != 1:
        grads[1:] = (x.unflatten(2, (heads, group)).sum(3) for x in grads[1:])
    return tuple(x.to(dtype).contiguous().transpose(1, 2) for x in grads)


def _by_position(a: Any, b: Any) -> Any:
    """a @ b, made as [batch, positions, heads, width], so that merging the heads is a view.

    PyTorch's kernel has that order too. The matrix engine finds the rows among the batch axes.
    """
    return (a.transpose(1, 2).unsqueeze(-2) @ b.unsqueeze(1)).squeeze(-2)


@decomposes("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Any, width: int, heads: int, *args: Any) -> Any:
    """What nn.TransformerEncoderLayer calls in inference. Any mask but 0 hides its key."""
    qkv, projection, (gelu, norm_first, epsilon) = args[:2], args[2:4], args[4:7]
    norms, up, down = (args[7:9], args[9:11]), args[11:13], args[13:15]
    mask, mask_type = (*args[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        q, k, v = F.linear(x, *qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT * q.shape[-1] ** -0.5
        if mask is not None:
            hidden = (mask[:, None, None] if mask_type == 1 else mask) != 0
            scores = scores + torch.zeros_like(hidden, dtype=x.dtype).masked_fill(hidden, -math.inf)
        return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *projection)

    def feed_forward(x: Any) -> Any:
        return F.linear((F.gelu if gelu else F.relu)(F.linear(x, *up)), *down)

    for block, factors in zip((attend, feed_forward), norms, strict=True):
        x = x + block(F.layer_norm(x, [width], *factors, epsilon) if norm_first else x)
        x = x if norm_first else F.layer_norm(x, [width], *factors, epsilon)
    return x.contiguous()
