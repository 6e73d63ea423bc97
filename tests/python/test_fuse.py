"""tc.fuse gives what the eager calls give, in fewer kernels."""

import collections

import numpy as np
import pytest
import tilecast as tc
from dsl_cases import rms_norm
from helpers import assert_close, raises
from tilecast import dsl


def kernels(fused, *args):
    return [line.split(" -> ")[0] for line in fused.explain(*args).splitlines() if " -> " in line]


def floats(rng, *shape):
    return tc.tensor(rng.standard_normal(shape).astype(np.float32))


def updated(x, w):
    y = x * 2
    z = y.T
    y += w
    y.mul_(x)
    return z, tc.add(x, 1, out=y.clone())


FUNCTIONS = [
    lambda x, w: tc.tanh(x * w + 1) - x / 3,
    lambda x, w: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1) * w,
    lambda x, w: (x.exp() * w).sum(0) + x.amax(0),
    lambda x, w: tc.nn.gelu(x @ x.T + w[:6]),
    lambda x, w: tc.nn.softmax(tc.nn.layer_norm(x, (20,), w, w), -1),
    lambda x, w: tc.nn.linear(x, x, w[:6]).relu(),
    lambda x, w: (x + 1).T.reshape(4, -1)[1:, ::2] * 2,
    lambda x, w: (x * w).reshape(-1)[7:90:3].flip(0),
    lambda x, w: (x + w).diagonal() + (x + w).unfold(1, 3, 2).sum((1, 2)),
    lambda x, w: tc.cat([x, w[None] * 2, tc.zeros(2, 20), tc.ones(30, 20)]).to("float16"),
    lambda x, w: tc.where(x > 0, x, w).argmax(1) + tc.arange(6),
    lambda x, w: tc.index_select(x, 1, tc.tensor([3, 1])) + x.cumsum(1)[:, :2],
    lambda x, w: tc.nn.conv2d(x.view(1, 2, 6, 10), w[:16].view(2, 2, 2, 2), padding=1).relu(),
    lambda x, w: tc.nn.max_pool2d(x[None], 2, padding=1) * tc.linspace(0, 1, 11),
    lambda x, w: (x, x[0], w.expand(3, 20), (x > 0).sum(), x[:0] + 1, tc.eye(3)),
    lambda x, w: (x.sum() * x.sum(1, keepdim=True)).expand(6, 4).contiguous() + 1,
    updated,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_fused_functions_equal_eager_ones(function, rng):
    fused = tc.fuse(function)
    for x in (floats(rng, 6, 20), floats(rng, 6, 20)):
        w = floats(rng, 40)[::2].contiguous()
        got, expected = fused(x, w.numpy()), function(x, w)
        pairs = zip(got, expected, strict=True) if type(got) is tuple else [(got, expected)]
        for one, wanted in pairs:
            assert one.dtype == wanted.dtype and not tc.shares_memory(one, x)
            assert_close(one.numpy(), wanted.numpy(), (1e-4, 1e-4))


def random_view(x, rng):
    axis = int(rng.integers(x.ndim))
    choice = rng.integers(6)
    if choice == 0:
        return x.permute(*map(int, rng.permutation(x.ndim)))
    if choice == 1:
        return x[
            (slice(None),) * axis + (slice(int(x.shape[axis] > 2), None, int(rng.integers(1, 3))),)
        ]
    if choice == 2:
        return x.reshape(2, -1) if x.numel() % 2 == 0 else x.flatten()
    if choice == 3:
        return x.unsqueeze(axis).expand(*x.shape[:axis], int(rng.integers(1, 3)), *x.shape[axis:])
    return x.flip(axis) if choice == 4 else x * 2 + tc.arange(x.shape[-1])


def test_random_chains_of_views(rng):
    for seed in range(200):

        def chain(x, seed=seed):
            own = np.random.default_rng(seed)
            for _ in range(7):
                x = random_view(x, own)
            return x

        x = floats(rng, 4, 6, 5).permute(2, 0, 1)
        np.testing.assert_array_equal(tc.fuse(chain)(x), chain(x), f"{seed=}")


@pytest.mark.parametrize("jit", [False, True])
def test_pictures_are_normalised_in_one_pass(jit, rng, tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAST_CACHE_DIR", str(tmp_path))
    mean, std = tc.tensor([0.485, 0.456, 0.406]), tc.tensor([0.229, 0.224, 0.225])
    pictures = rng.integers(0, 256, (2, 37, 45, 3), np.uint8)
    expected = ((pictures / 255 - mean.numpy()) / std.numpy()).transpose(0, 3, 1, 2)
    for function in [
        lambda x: ((x.to("float32") / 255 - mean) / std).permute(0, 3, 1, 2).contiguous(),
        lambda x: (x.permute(0, 3, 1, 2) / 255 - mean.view(3, 1, 1)) / std.view(3, 1, 1),
        lambda x: (
            ((x / 255).permute(0, 3, 1, 2).contiguous() - mean[:, None, None]) / std[:, None, None]
        ),
    ]:
        fused = tc.fuse(function, jit=jit)
        assert_close(fused(pictures).numpy(), expected)
        assert kernels(fused, pictures) == ["elementwise (jit)" if jit else "elementwise"]


def test_colours_are_taken_apart_at_any_length(rng):
    fused = tc.fuse(lambda x: x.T.contiguous())
    for pixels in (8, 16, 17, 32, 33, 64, 65, 66, 200):
        x = rng.integers(0, 256, (pixels, 3), np.uint8)
        np.testing.assert_array_equal(fused(x), x.T)


def test_operators_follow_the_work_on_a_stream():
    x = dsl.placeholder("n")
    add_one = dsl.build(x, dsl.compute("n", lambda i: x[i] + 1))
    double, a = tc.fuse(lambda x: x * 2), tc.zeros(1 << 20)
    with tc.stream(tc.Stream()):
        for _ in range(5):
            a.add_(1)
        results = add_one(a), double(a)
        a.add_(1)
    assert [np.unique(y).tolist() for y in (*results, a)] == [[6], [10], [6]]


def test_reductions_and_products_fuse(rng):
    x, w = floats(rng, 50, 64), floats(rng, 64, 64)
    assert kernels(tc.fuse(lambda x: x / x.abs().sum(-1, keepdim=True)), x) == ["fold"]
    assert kernels(tc.fuse(lambda x, w: tc.nn.gelu(x @ w + x)), x, w) == ["matmul"]


def test_one_trace_for_each_signature(rng):
    traces = []
    Pair = collections.namedtuple("Pair", "scaled note")

    @tc.fuse
    def scale(batch, *, by):
        traces.append(by)
        return Pair([batch["x"] * by], {"by": by})

    x = tc.arange(4)
    for by in (2, 2, 2.0, 3):
        result = scale({"x": x}, by=by)
        assert result.scaled[0].tolist() == [0, by, 2 * by, 3 * by] and result.note == {"by": by}
        assert result.scaled[0].dtype == (x * by).dtype
    scale({"x": x[:2]}, by=3)
    assert traces == [2, 2.0, 3, 3] and scale.__name__ == "scale"


def test_captured_tensors_are_read_afresh(rng):
    x, w, array = floats(rng, 3, 4), floats(rng, 4, 4), np.ones(4, np.float32)

    def function(x):
        return x @ (w * 2).T + w[0] + array

    fused = tc.fuse(function)
    for _ in range(2):
        assert_close(fused(x).numpy(), function(x).numpy())
        w.add_(1)
        array += 1


def test_operators_and_fused_functions_nest(rng):
    inputs, y, reference = rms_norm("n", 32)
    norm, double = dsl.build(inputs, y), tc.fuse(lambda x: x * 2)
    x, w = floats(rng, 5, 32), floats(rng, 32)
    got = tc.fuse(lambda x: norm(double(x) + 1, w) - x)(x)
    assert_close(got.numpy(), reference(x.numpy() * 2 + 1, w.numpy()) - x.numpy())


def test_what_cannot_be_traced_is_refused(rng):
    x, outer, leaked = floats(rng, 4), floats(rng, 4), []
    before = outer.tolist()
    for function, words in [
        (lambda x: x if x.sum() > 0 else -x, "no values"),
        (lambda x: np.asarray(x + 1), "no values"),
        (lambda x: x.tolist(), "no values"),
        (lambda x: x[0].item(), "no values"),
        (lambda x: x.add_(1), "its argument"),
        (lambda x: outer.add_(x), "only to tensors that it has computed"),
        (lambda x: (x + 1)[:2].fill_(0), "part of a tensor"),
    ]:
        with raises(NotImplementedError, words):
            tc.fuse(function)(x)
    tc.fuse(lambda x: leaked.append(x + 1))(x)
    with raises(NotImplementedError, "no values"):
        leaked[0] * 2
    assert outer.tolist() == before and (x + 1).shape == (4,)
