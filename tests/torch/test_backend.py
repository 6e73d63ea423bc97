"""torch.compile(..., backend="tilecast") behaves as eager PyTorch does."""

import multiprocessing
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tilecast as tc
import tilecast.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def compiled(function, **options):
    return torch.compile(function, backend="tilecast", fullgraph=True, **options)


def test_importing_tilecast_leaves_pytorch_alone():
    code = "import sys, tilecast; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_asarray_refuses_a_tensor_that_requires_grad():
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match="requires grad"):
        tc.asarray(x)
    assert torch.from_dlpack(tc.asarray(x.detach())).data_ptr() == x.data_ptr()


@torch.no_grad()
def test_parameters_are_read_on_every_call():
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.Flatten(), nn.Linear(576, 70))
    model, x = model.eval(), torch.randn(2, 8, 8, 8)
    fast = compiled(model)
    changes = [
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: model[3].weight.data.normal_(),  # This leaves no trace in the version counter.
        lambda: model[1].running_var.numpy().fill(3),
        lambda: setattr(model[3].bias, "data", torch.randn(70)),
    ]
    for change in changes:
        change()
        assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
    assert counters["stats"]["unique_graphs"] == 1


def test_dynamic_shapes_are_compiled_once():
    def function(x, y, count):
        rows = (x.flatten(0, 1) @ y).view(x.shape[0], -1, y.shape[1])
        ramp = torch.arange(x.shape[1] * 2)[::2, None] / x.shape[0]
        return (rows + ramp)[:, 1:].softmax(1) * count, x.new_ones(count, 2) / y.shape[0] ** 0.5

    fast = compiled(function, dynamic=True)
    for a, b, c, d, count in [(3, 4, 5, 6, 7), (2, 9, 3, 17, 2), (8, 3, 70, 2, 30)]:
        x, y = torch.randn(a, b, c, requires_grad=True), torch.randn(c, d)
        found, wanted = fast(x, y, count), function(x, y, count)
        assert_close(found, wanted, rtol=1e-4, atol=1e-4)
        grads = [torch.autograd.grad(out[0].square().sum(), x) for out in (found, wanted)]
        assert_close(*grads, rtol=1e-3, atol=1e-3)
    assert counters["stats"]["unique_graphs"] == 1


def test_a_mask_as_an_index_and_its_gradient():
    def function(x):
        return x[x[:, 0] > 0].exp()

    fast = compiled(function)
    for shift in (0, 3, -9):
        x = (torch.randn(7, 3) + shift).requires_grad_()
        results = [[y, *torch.autograd.grad(y.sum(), x)] for y in (fast(x), function(x))]
        assert_close(*results)


def test_numbers_that_change_are_inputs():
    def function(x, shift, factor):
        return x[shift] * factor + shift

    fast, x = compiled(function, dynamic=True), torch.randn(9, 4)
    for shift, factor in [(2, 0.5), (5, 1.5), (-3, 2.5), (-4, -1.0), (-9, 3.0)]:
        assert_close(fast(x, shift, factor), function(x, shift, factor))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(8, 8), Special(), nn.Dropout(), nn.Linear(8, 3)])

    def forward(self, x):
        y = x
        for layer in self.layers:
            y = layer(y)
        return y, x.t().exp()


class Special(nn.Module):
    def forward(self, x):
        return torch.fft.fft(x.t()).abs().t().lgamma() + x.cummax(1).values


def test_what_tilecast_lacks_runs_in_pytorch():
    model, x = Mixed(), torch.randn(4, 8)
    results = []
    for function in (compiled(model), model):
        torch.manual_seed(0)
        y, z = function(x)
        results.append([y, z, torch.autograd.grad(y.sum(), list(model.parameters()))])
    assert_close(*results, rtol=1e-4, atol=1e-4)

    explanation = tilecast.torch.explain(model, x)
    left = {(call.operator, call.module): call.reason for call in explanation.fallbacks}
    assert left["aten.lgamma", "layers.1"] == "tilecast has no such operator"
    assert "complex64" in left["aten.abs", "layers.1"]
    assert ("aten.digamma", "layers.1") in left  # From the backward graph.
    assert {module for _, module in left} == {"layers.1", "layers.2"}
    assert "aten.cummax in layers.1" in str(explanation)


def test_explain_can_be_called_again_and_again():
    def function(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x + 1

    for _ in range(10):
        explanation = tilecast.torch.explain(function, torch.ones(3))
        assert str(explanation) == "2 of 2 operators run in tilecast (graphs: 2, segments: 2)"


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_alias_and_inputs_change_as_in_eager_mode(dynamic):
    def function(x, y):
        y[1:, ::2].mul_(x[0, 0])
        z = x + y
        return x.t()[1:], z, z.view(-1)[3:], z[:, :1].expand(-1, 9), x.clone(), z.clone(), y

    def run(call):
        x, y = torch.arange(20.0).view(4, 5), torch.ones(4, 5)
        tensors = [x, y, *call(x, y)]
        storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
        layouts = [(tensor.stride(), tensor.storage_offset()) for tensor in tensors]
        tensors[3].add_(1)
        return tensors, [storages.index(storage) for storage in storages], layouts

    assert_close(run(compiled(function, dynamic=dynamic)), run(function))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_results_have_the_strides_of_eager_mode(format, dynamic):
    conv = nn.Conv2d(3, 8, 3).to(memory_format=format)

    def function(x):
        y = conv(x).relu_()
        last = y.contiguous(memory_format=torch.channels_last)
        return y, last, F.max_pool2d(y, 2), F.adaptive_avg_pool2d(y, 1), y.mT * 2, y[:, ::2] + 1

    x = torch.randn(2, 3, 9, 11).contiguous(memory_format=format)
    for found, wanted in zip(compiled(function, dynamic=dynamic)(x), function(x), strict=True):
        assert_close(found, wanted)
        assert found.stride() == wanted.stride()


def test_inputs_may_be_strided_expanded_empty_or_lazy():
    def function(x):
        return x.sum(0) + x * 2

    base = torch.randn(6, 8)
    for x in (base.t(), base[1::2, 3:], base[:1].expand(4, 8), base[:0], base._neg_view()):
        assert_close(compiled(function, dynamic=False)(x), function(x))
    # The gradient of sgn is a tensor of zeros that has no memory.
    x = base.clone().requires_grad_()
    compiled(function)(x).sgn().sum().backward()
    assert_close(x.grad, torch.zeros(6, 8))


def test_a_result_can_be_changed_in_place_under_autograd():
    x = torch.randn(2, 3, 4, requires_grad=True)
    compiled(lambda x: x.permute(2, 0, 1) * 2)(x).mul_(3).sum().backward()
    assert_close(x.grad, torch.full_like(x, 6))


@torch.no_grad()
def test_views_copy_nothing():
    def function(x, w):
        heads = F.linear(x, w).view(2, 50, 3, 4, 16).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(2, 50, 64)
        return (x + y).mT

    x, w = torch.randn(2, 50, 64), torch.randn(192, 64) / 8
    with tc.profile() as profile:
        found = compiled(function)(x, w)
    assert_close(found, function(x, w), rtol=1e-4, atol=1e-4)
    assert "attention" in profile.table() and profile.bytes_copied == 0


def test_autocast_gives_the_dtypes_of_eager_mode():
    model, x = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16)), torch.randn(4, 16)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(compiled(model)(x), model(x), rtol=0.03, atol=0.03)


def test_options_are_those_of_load():
    def function(x):
        return (x + 1).exp() * 2

    def kernels(**options):
        fast = compiled(function, options=options)
        fast(torch.ones(5))
        with tc.profile() as profile:
            fast(torch.ones(5))
        return len(profile.report()["kernels"])

    assert kernels(threads=2) == 1
    assert kernels(disable=["chains"]) == kernels(optimize=False) == 3
    with pytest.raises(Exception, match='there is no "nothing" to disable'):
        kernels(disable=["nothing"])
    with pytest.raises(Exception, match="give it to tilecast.torch.export"):
        kernels(outputs=["y"])
    with pytest.raises(Exception, match="the back end runs on the CPU"):
        kernels(device="cuda")


def test_an_index_out_of_range_names_the_module():
    fast = compiled(nn.Sequential(nn.Identity(), nn.Embedding(5, 4)))
    for index in (5, -1):
        with pytest.raises(IndexError, match='"1/embedding"'):
            fast(torch.tensor([index]))
    assert fast(torch.tensor([4])).shape == (1, 4)


def pool_seconds():
    """The CPU time of tilecast's own threads."""
    threads = Path("/proc/self/task").iterdir()
    own = [thread for thread in threads if (thread / "comm").read_text() == "tilecast\n"]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in own) / 1e9


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernels_run_on_the_threads_of_pytorch(three_threads):
    def function(x, rows):
        return (x @ x)[rows]

    x, rows = torch.randn(300, 300), torch.arange(300)
    wanted = compiled(function, options={"threads": 1})(x, rows)
    assert_close(wanted, x @ x, rtol=1e-4, atol=1e-3)
    for threads in (2, 3, 4):
        fast = compiled(function, options={"threads": threads})
        with pytest.raises(IndexError):
            fast(x, rows + 1)
        time.sleep(0.1)
        before = pool_seconds()
        assert all(fast(x, rows).equal(wanted) for _ in range(20))
        time.sleep(0.1)
        assert (pool_seconds() > before) == (threads > 3)

    fast = compiled(function, options={"threads": 3})
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int((fast(x, rows).numpy() != wanted.numpy()).any())), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@torch.no_grad()
def test_misaligned_weights_are_read_in_place():
    """They are so when mapped from a safetensors file whose header is not padded, as GPT-2's is."""
    layers = [nn.Embedding(9, 80), nn.LayerNorm(80), nn.Linear(80, 70), nn.Conv1d(4, 20, 1)]
    model, x = nn.Sequential(*layers), torch.randint(9, (3, 4))
    for weights in model.parameters():
        memory = torch.frombuffer(bytearray(weights.nbytes + 3), dtype=torch.float32, offset=3)
        weights.data = memory.view_as(weights).normal_()
    assert_close(compiled(model)(x), model(x), rtol=1e-4, atol=1e-3)
    exported = tilecast.torch.export(model, x).run({"input": x})["output"]
    assert_close(torch.from_numpy(exported), model(x), rtol=1e-4, atol=1e-3)
