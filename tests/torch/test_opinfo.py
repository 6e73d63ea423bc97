"""PyTorch's own samples for the operators of the table: values, strides and gradients."""

import re

import pytest
import torch
from tilecast.torch._backend import autograd_options
from tilecast.torch._program import Program
from tilecast.torch._table import TABLE
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import SampleInput, op_db
from torch.utils import _pytree as pytree

# "F." stands for "nn.functional.".
NAMES = """
    abs add sub rsub mul div.no_rounding_mode div.trunc_rounding div.floor_rounding floor_divide
    remainder fmod pow __rpow__ neg reciprocal sqrt rsqrt exp exp2 expm1 log log1p log2 log10
    sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh
    tanh erf sigmoid ceil floor round trunc sign sgn maximum minimum clamp clamp_min clamp_max lerp
    eq ne lt le gt ge logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor bitwise_not isnan isinf where masked_fill nan_to_num
    F.relu F.gelu F.silu F.elu F.softplus F.hardsigmoid F.hardswish F.hardtanh F.leaky_relu F.prelu
    F.mish F.glu F.logsigmoid

    clone contiguous double int bool view reshape unsqueeze squeeze squeeze.multiple expand permute
    transpose t slice select split split_with_sizes unsafe_split unbind flip roll unfold diagonal
    as_strided cat stack repeat tril triu constant_pad_nd F.pad.reflect F.pad.replicate
    F.pad.replicate_negative F.pad.circular F.pixel_shuffle F.unfold
    fill zero_ full full_like new_full scalar_tensor ones ones_like new_ones zeros zeros_like
    new_zeros arange eye linspace

    F.embedding index_select gather take scatter scatter_add scatter_reduce.sum scatter_reduce.prod
    scatter_reduce.mean scatter_reduce.amin scatter_reduce.amax __getitem__ index_put index_add
    index_copy nonzero put diagonal_scatter slice_scatter select_scatter

    sum mean prod amax amin max.reduction_with_dim max.reduction_no_dim min.reduction_with_dim
    min.reduction_no_dim argmax argmin any all var var_mean std cumsum topk sort logsumexp
    cumprod linalg.vector_norm

    mm bmm addmm baddbmm matmul einsum F.linear softmax log_softmax _softmax_backward_data
    torch.ops.aten._safe_softmax.default F.layer_norm native_layer_norm F.rms_norm F.group_norm
    F.batch_norm F.instance_norm F.scaled_dot_product_attention
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu F.cross_entropy F.mse_loss

    F.conv1d F.conv2d F.conv3d F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d
    F.max_pool1d F.max_pool2d F.max_pool3d F.avg_pool1d F.avg_pool2d F.avg_pool3d
    F.adaptive_avg_pool2d F.adaptive_avg_pool3d F.interpolate.nearest F.interpolate.bilinear
""".replace("F.", "nn.functional.").split()
OPS = {op.full_name: op for op in op_db}
# How many samples of each dtype.
SOME = {torch.float32: 4, torch.int64: 1, torch.bool: 1}
ALL = {torch.float32: 10**6, torch.float64: 3, torch.bfloat16: 3, torch.int64: 3, torch.bool: 3}
# The names that have been tried, and the operators of the table that their samples have reached.
tried, reached = set(), set()


def spread(samples, count):
    """That many, evenly spaced, among which the last is."""
    return samples[::-1][:: -(-len(samples) // count)] if samples else []


def check_sample(op, sample, dynamic=False):
    leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if torch.is_tensor(leaf)]

    def call(*tensors):
        given = dict(zip(places, tensors, strict=True))
        x, args, kwargs = spec.unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)])
        return [y for y in pytree.tree_leaves(op(x, *args, **kwargs)) if torch.is_tensor(y)]

    def results(function, convert=torch.clone):
        given = [leaves[place] for place in places]
        inputs = [convert(x.detach()).requires_grad_(x.requires_grad) for x in given]
        torch.manual_seed(0)
        outputs = function(*inputs)
        sources = [x for x in inputs if x.requires_grad]
        ends = [y for y in outputs if y.requires_grad]
        if not ends:
            return outputs, []
        seeds = [torch.randn(y.shape).bfloat16().to(y.dtype) for y in ends]
        return outputs, torch.autograd.grad(ends, sources, seeds, materialize_grads=True)

    programs = []

    def compile(graph):
        programs.append(Program(graph, {"threads": 1}, {}))
        reached.update(node.target for node in programs[-1].calls)
        return programs[-1]

    wanted = results(call)
    found = results(aot_function(call, dynamic=dynamic, **autograd_options(compile)))
    for place, (x, y) in enumerate(zip(*map(pytree.tree_leaves, (found, wanted)), strict=True)):
        try:
            assert_close(x, y)
        except AssertionError:
            # Where terms cancel, eager mode may be the less exact. Float64 decides.
            exact = results(call, lambda x: x.double() if x.is_floating_point() else x.clone())
            assert_close(x, pytree.tree_leaves(exact)[place].to(y.dtype))
    for x, y in zip(found[0], wanted[0], strict=True):
        assert x.numel() == 0 or moving_strides(x) == moving_strides(y)
    return [call for program in programs for call in program.unsupported]


def moving_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def assert_close(found, wanted):
    """Sums may be taken in another order, so errors count against the largest element too."""
    if not wanted.is_floating_point() or wanted.numel() == 0:
        return torch.testing.assert_close(found, wanted)
    tolerance = {2: 4, 4: 100, 8: 1e4}[wanted.itemsize] * torch.finfo(wanted.dtype).eps
    largest = max(wanted.detach().nan_to_num(0, 0, 0).abs().max().item(), 1)
    torch.testing.assert_close(
        found, wanted, rtol=tolerance, atol=tolerance * largest, equal_nan=True
    )


def samples_of(op, dtype):
    if dtype not in op.supported_dtypes("cpu"):
        return []
    grad = dtype.is_floating_point and op.supports_autograd
    samples = op.sample_inputs("cpu", dtype, requires_grad=grad)

    def is_fair(sample):
        if op.name in ("topk", "sort") and dtype not in (torch.float32, torch.float64):
            return False  # The order of equal elements is open.
        if op.name == "index_put" and sample.args[0][0].dtype == torch.bool:
            return False  # PyTorch can't trace its gradient, whose shape depends on data.
        return not sample.kwargs.get("dropout_p")

    return list(filter(is_fair, samples))


def has_sizes_from_data(name, sample):
    dtypes = [x.dtype for x in pytree.tree_leaves(sample.args) if torch.is_tensor(x)]
    return name == "nonzero" or (name == "__getitem__" and torch.bool in dtypes)


def may_be_left(call, dtype):
    """Images are float32 or narrower, and bools are not summed at indices."""
    return "of bools" in call.reason or (
        call.reason == f"{dtype} is not supported" and re.search("pool|convolution", call.operator)
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_samples(name, request):
    op = OPS[name]
    for dtype, count in (ALL if request.config.getoption("--all-samples") else SOME).items():
        for sample in spread(samples_of(op, dtype), count):
            try:
                left = check_sample(op, sample, dynamic=has_sizes_from_data(name, sample))
            except Exception as error:
                error.add_note(sample.summary())
                raise
            assert all(may_be_left(call, dtype) for call in left), sample.summary()
    tried.add(name)


def overloads(x, whole):
    aten, prims, places = torch.ops.aten, torch.ops.prims, whole.abs() % 2
    special = torch.tensor([0.0, -0.0, 2, -2, torch.inf, -torch.inf, torch.nan])
    return [
        aten._native_batch_norm_legit_no_training(
            x, None, None, *x.detach()[:, :, 0, 0, 0].abs(), 0, 0.1
        )[0],
        [
            (op(whole, 5), op(5, whole))
            for op in (aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor)
        ],
        [op(x, 0.3) for op in (aten.clamp_max, aten.clamp_min, aten.remainder)],
        (aten.div.Scalar_mode(whole, 2, rounding_mode="floor"), aten.floor_divide.Scalar(whole, 3)),
        (aten.pow(1.5, x), aten.remainder(7, whole * 2 + 1), aten.fill(x, x.sum())),
        torch.empty(x.shape).copy_(x),
        torch.empty_permuted(x.shape, (1, 0, 2, 4, 3)).copy_(x),
        torch.empty_strided((4, 5), (1, 4)).copy_(x[0, 0, 0]),
        [op(x, [1, 2, 0, -1, 2, 1]) for op in (aten.reflection_pad3d, aten.replication_pad3d)],
        aten.scatter.reduce(whole, 0, places, whole, reduce="multiply"),
        aten.unsafe_split_with_sizes(x, [1, 3], 3),
        aten.atan2(*torch.cartesian_prod(*[special] * 2).T),
        prims.convert_element_type(whole, torch.float64),
        prims.iota(4, start=1, step=2, dtype=torch.int32, device=x.device, requires_grad=False),
    ]


@pytest.mark.filterwarnings("ignore:The reduce argument")
def test_overloads_that_have_no_samples():
    x = torch.randn(2, 3, 3, 4, 5, requires_grad=True)
    assert check_sample(overloads, SampleInput(x, torch.randint(-9, 9, (6,)))) == []
    tried.add("overloads")


def test_the_gradient_of_a_group_norm_with_dynamic_sizes():
    sample = SampleInput(torch.randn(2, 4, 3, 5, requires_grad=True), 2)
    assert check_sample(torch.nn.functional.group_norm, sample, dynamic=True) == []
    assert torch.ops.aten.true_divide.Tensor in reached
    tried.add("dynamic")


def test_the_samples_reach_the_whole_table():
    if tried != {*NAMES, "overloads", "dynamic"}:
        pytest.skip("it follows a run of all the samples")
    assert sorted(map(str, TABLE.keys() - reached)) == []
