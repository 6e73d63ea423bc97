"""tilecast.torch.export and compare."""

import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import tilecast as tc
import torch
from tilecast.torch import compare, export
from torch import nn
from torch.export import Dim
from torch.testing import assert_close


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


def run(model, **inputs):
    return {name: torch.from_numpy(y) for name, y in model.run(inputs).items()}


def perceptron(width=8):
    layers = {"first": nn.Linear(width, width), "act": nn.GELU(), "last": nn.Linear(width, width)}
    return nn.Sequential(OrderedDict(layers)).eval().requires_grad_(False)


def test_a_saved_model_has_a_snapshot_and_needs_no_pytorch(tmp_path):
    module, x = perceptron(), torch.randn(5, 8)
    model = export(module, torch.randn(3, 8), dynamic_shapes=({0: Dim("batch")},))
    wanted = module(x)
    module.first.weight.zero_()
    assert_close(run(model, input=x), {"output": wanted})
    assert [(v.name, v.shape) for v in model.inputs + model.outputs] == [
        ("input", ("batch", 8)),
        ("output", ("batch", 8)),
    ]
    model.save(tmp_path / "model.tcm")
    np.save(tmp_path / "x.npy", x.numpy())
    code = (
        "import sys; sys.modules['torch'] = None; import numpy as np, tilecast as tc\n"
        "np.save('y.npy', tc.load('model.tcm').run({'input': np.load('x.npy')})['output'])"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    assert np.array_equal(np.load(tmp_path / "y.npy"), model.run({"input": x})["output"])


def test_results_go_by_their_keys_and_places():
    x = torch.randn(3)
    named = Function(lambda x, y: {"sum": x * y, "parts": (x, None, x[1:].sum())})
    model = export(named, {"x": x, "y": 2.0})
    assert_close(run(model, x=x), {"sum": x * 2, "parts_0": x, "parts_2": x[1:].sum()})
    model = export(torch.export.export(Function(lambda x: (x + 1, x.shape[0])), (x,)))
    assert_close(run(model, x=x), {"output_0": x + 1, "output_1": torch.tensor(3)})


def test_nodes_keep_their_module_paths():
    module, x = perceptron(256), torch.randn(64, 256)
    model = export(module, x, options={"precision": "fast", "keep_exact": ["first/*"]})
    steps = [step for step in model.plan({"input": x})["steps"] if step["kernel"] == "matmul"]
    assert [{node.split("/")[0] for node in step["nodes"]} for step in steps] == [
        {"first", "act"},
        {"last"},
    ]
    assert steps[0]["algorithm"] == "direct"
    inner = export(module, x, options={"outputs": ["act/gelu"]})
    assert_close(run(inner, input=x), {"act/gelu": module[:2](x)})


def test_all_that_is_unsupported_is_refused_in_one_list():
    parts = [Function(torch.lgamma), nn.ReLU(), Function(torch.lgamma), Function(torch.rand_like)]
    with pytest.raises(NotImplementedError) as error:
        export(nn.Sequential(*parts), torch.ones(3))
    assert str(error.value).splitlines()[1:] == [
        "  aten.lgamma in 0 and 1 more: tilecast has no such operator",
        "  aten.rand_like in 3: tilecast has no such operator",
    ]


@pytest.mark.parametrize(
    ("module", "written"), [(nn.BatchNorm1d(3), "running_mean"), (nn.ReLU(inplace=True), "input")]
)
def test_writes_to_state_are_refused(module, written):
    with pytest.raises(NotImplementedError, match=f"writes to .*{written}"):
        export(module, torch.randn(4, 3))


def test_shapes_that_tracing_ruled_out_are_refused(tmp_path):
    def function(x, y):
        return x.view(-1, 2).sum(1) + y if y.shape[0] <= 10 else y

    half = Dim("half", min=3, max=10)
    shapes = {"x": {0: 2 * half}, "y": {0: half}}
    export(Function(function), (torch.ones(8), torch.ones(4)), shapes).save(tmp_path / "model.tcm")
    model = tc.load(tmp_path / "model.tcm")
    for sizes, text in [
        ((22, 11), "half <= [12]0"),
        ((4, 2), "half >= [36]"),
        ((8, 1), "axis 0 of y"),
    ]:
        with pytest.raises(ValueError, match=text):
            run(model, x=torch.ones(sizes[0]), y=torch.ones(sizes[1]))
    x, y = torch.randn(20), torch.randn(10)
    assert_close(run(model, x=x, y=y)["output"], function(x, y))


def test_a_branch_on_an_automatic_dimension_is_checked():
    module = Function(lambda x: x + 1 if x.shape[0] > x.shape[1] else x - 1)
    model = export(module, torch.ones(5, 3), ({0: Dim.AUTO, 1: Dim.AUTO},))
    assert run(model, x=torch.ones(9, 2))["output"].eq(2).all()
    with pytest.raises(ValueError, match="the export's condition"):
        run(model, x=torch.ones(2, 9))


def test_a_size_may_come_from_data():
    def function(x, y):
        count = y.item()
        torch._check(count >= 0)
        torch._check(count <= 6)
        return x[:count] * count

    x = torch.randn(6)
    model = export(Function(function), (x, torch.tensor(3)))
    for count in torch.tensor([0, 2, 6]):
        assert_close(run(model, x=x, y=count)["output"], function(x, count))
    with pytest.raises(ValueError, match="<= 6"):
        run(model, x=x, y=torch.tensor(7))


def test_masks_select_as_many_elements_as_the_data_has():
    def function(x, y):
        z = x.clone()
        z[:, y > 0] = x[:, y > 0].exp()
        return z, x[x > 0], x[:, y > 0].sum(0), y.nonzero()

    model = export(Function(function), (torch.randn(3, 4, 5), torch.randn(4, 5)))
    for shift in (0, 9, -9):
        x, y = torch.randn(3, 4, 5) + shift, (torch.randn(4, 5) + shift).relu()
        assert_close(tuple(run(model, x=x, y=y).values()), function(x, y))


def test_assertions_on_data_are_kept():
    model = export(Function(lambda x: nn.functional.one_hot(x, 3)), torch.tensor([0, 1]))
    assert run(model, x=torch.tensor([2, 0]))["output"].tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(ValueError, match="smaller than num_classes"):
        run(model, x=torch.tensor([3, 0]))


def test_compare_names_the_first_module_that_drifts_and_the_worst_sample():
    # Float32 loses a small sample's digits to the offset, and lgamma is left to PyTorch.
    lossy = Function(lambda x: (x + 100) - 100)
    layers = [nn.Linear(8, 8, bias=False), nn.ReLU(inplace=True), lossy, Function(torch.lgamma)]
    module = nn.Sequential(nn.Sequential(*layers[:3]), Function(lambda x: x + 3), layers[3]).eval()
    batches = [torch.randn(4, 8), torch.randn(4, 8), torch.randn(3, 8)]
    assert compare(module, batches).first is None
    batches[1][2] *= 1e-4
    comparison = compare(module, iter(batches))
    first = comparison.first
    assert (first.module, first.batch, first.sample) == ("0.2", 1, 2) and first.error > 1e-3
    assert [drift.module for drift in comparison.modules] == [
        "0.0",
        "0.1",
        "0.2",
        "0",
        "1",
        "2",
        "",
    ]
    assert comparison.output.error < 1e-4
    assert "is 0.2: error" in str(comparison) and "sample 2 of batch 1" in str(comparison)


def test_compare_refuses_what_it_cannot_judge():
    with pytest.raises(ValueError, match=r"call eval\(\)"):
        compare(nn.Dropout(), [torch.ones(2)])
    with pytest.raises(ValueError, match="nothing to compare"):
        compare(perceptron(), [])
