"""precision="fast" against float64, on data that is built to break block scaling."""

import numpy as np
import pytest
import tilecast as tc
from helpers import Graph, assert_same_bits, load, raises, reopened, rounded
from reference import conv, relu

BOUND = 5e-4


def algorithms(model, g):
    return [
        s["algorithm"].removesuffix(" pairs")
        for s in model.plan(g.feeds)["steps"]
        if s["kernel"] in ("matmul", "conv")
    ]


def run_fast(g, y, algorithm="int16"):
    """The result of int16 products, also from a file and on other threads."""
    model = load(g.model(y), precision="fast")
    if any("CPU would not gain" in note for note in model.plan(g.feeds)["notes"]):
        pytest.skip(f"{tc.isa()} stays in float32 on this CPU")
    assert algorithms(model, g) == [algorithm]
    outputs = model.run(g.feeds)
    assert_same_bits(reopened(model, threads=3).run(g.feeds), outputs)
    return outputs[y].astype(np.float64)


def multiply(x, w):
    g = Graph()
    return run_fast(g, g.MatMul(g.input(x), w))


def worst_line(actual, expected):
    """The largest relative L2 error of any row or column."""
    error = actual - expected
    return max(
        (np.linalg.norm(error, axis=a) / np.linalg.norm(expected, axis=a)).max() for a in (0, 1)
    )


@pytest.mark.parametrize("rows", [*range(1, 8), 50])
@pytest.mark.parametrize(("depth", "columns"), [(100, 200), (256, 177), (257, 160), (1800, 161)])
def test_every_tile_and_block_edge(noise, rows, depth, columns):
    g = Graph()
    x, w, bias = noise(rows, depth), noise(depth, columns), noise(columns)
    y = run_fast(g, g.Relu(g.Add(g.MatMul(g.input(x), w), bias)))
    assert np.abs(y - relu(x @ w + bias)).max() < 1e-3 * depth**0.5


def test_aligned_operands_cannot_overflow():
    x = np.ones((2, 512)) * [[1], [-1]]
    assert worst_line(multiply(x, np.ones((512, 160))), x @ np.ones((512, 160))) < BOUND


@pytest.mark.parametrize("trouble", ["outlier channels", "dead", "spiky weights"])
def test_outliers(noise, trouble):
    x, w = noise(40, 600), noise(600, 160)
    if trouble == "outlier channels":
        x[:, ::97], w[::97] = x[:, ::97] * 1024, w[::97] / 1024
    elif trouble == "dead":
        x[:, :256], x[:, 300], w[300] = 0, 1e20, 0
    else:
        x[:, 17], w[17] = x[:, 17] * 1024, w[17] / 1024
        w[17, 3] = 12
    assert worst_line(multiply(x, w), x @ w) < BOUND


@pytest.mark.parametrize(("place", "scale"), [(3, 1e-30), (3, 1e30), ((3, 77), 1e9)])
def test_extreme_rows_and_spikes(noise, place, scale):
    x, w = noise(20, 300), noise(300, 160)
    x[place] = rounded(x[place] * scale)
    expected = x @ w
    errors = np.linalg.norm(multiply(x, w) - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < BOUND


def test_nan_and_infinity_reach_their_own_rows(noise):
    x, w = noise(20, 300), np.sign(noise(300, 160))
    x[2, 5], x[4, 299], x[6, 0] = np.nan, np.inf, -np.inf
    np.testing.assert_allclose(multiply(x, w), x @ w, atol=2e-2)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 2), (5, 1)])
def test_convolutions(noise, kernel, stride):
    g = Graph()
    x, w = noise(2, 72, 9, 8), noise(200, 72, kernel, kernel)
    geometry = {"strides": [stride] * 2, "pads": [kernel // 2] * 4}
    y, expected = run_fast(g, g.Conv(g.input(x), w, **geometry)), conv(x, w, **geometry)
    assert worst_line(*(v.swapaxes(0, 1).reshape(200, -1) for v in (y, expected))) < BOUND


def test_a_dilation_wider_than_the_image(noise):
    g = Graph()
    x, w = noise(2, 200, 9, 20), noise(200, 200, 3, 3)
    geometry = {"dilations": [12, 12], "pads": [12] * 4}
    y, expected = run_fast(g, g.Conv(g.input(x), w, **geometry)), conv(x, w, **geometry)
    assert worst_line(*(v.swapaxes(0, 1).reshape(200, -1) for v in (y, expected))) < BOUND


def test_weights_take_half_the_room(noise, tmp_path):
    g = Graph()
    y = g.MatMul(g.input(noise(1, 512)), noise(512, 512))
    run_fast(g, y)
    load(g.model(y), precision="fast").save(tmp_path / "model.tcm")
    assert (tmp_path / "model.tcm").stat().st_size < 0.52 * 4 * 512 * 512


def test_small_and_named_layers_stay_exact_and_say_so(noise):
    g = Graph()
    y = g.MatMul(g.MatMul(g.input(noise(4, 256)), noise(256, 256)), noise(256, 4))
    model = load(g.model(y), precision="fast", keep_exact=["*_0"])
    assert algorithms(model, g) == ["direct", "direct"]
    assert ["keep_exact" in note for note in model.plan(g.feeds)["notes"]] == [True, False]
    with raises(ValueError, "nowhere"):
        load(g.model(y), precision="fast", keep_exact=["nowhere"])
    with raises(ValueError, "sloppy", "exact", "fast"):
        load(g.model(y), precision="sloppy")


def test_a_wrong_depth_is_refused_though_it_pads_to_as_many_words(noise):
    g = Graph()
    x = g.input(noise(4, 250), shape=[4, "depth"])
    with raises(ValueError, 250, 251):
        load(g.model(g.MatMul(x, noise(250, 200))), precision="fast").run(
            {x: np.ones((4, 251), "f4")}
        )


@pytest.mark.parametrize("channels", [128, 300, 520])
@pytest.mark.parametrize("spike", [1, 50, 1e6, np.inf])
def test_winograd_quantises_the_tiles_of_small_images(noise, rng, channels, spike):
    scales = 10.0 ** rng.integers(-3, 4, (channels, 1, 1))
    x, w = noise(1, channels, 7, 6) * scales, noise(250, channels, 3, 3) / scales
    x[0, 9] = 1e6
    w[:, 9] = 0
    outside = np.ones((7, 6), bool)
    outside[2:5, 1:4] = False
    expected = conv(x, w, pads=[1] * 4)[0][:, outside]
    x[0, :, 3, 2] *= spike
    g = Graph()
    y = run_fast(g, g.Conv(g.input(x), w, pads=[1] * 4), "int16 winograd F(2,3)")
    errors = np.linalg.norm(y[0][:, outside] - expected, axis=0) / np.linalg.norm(expected, axis=0)
    assert errors.max() < BOUND


def kernels(model, g):
    return [step["kernel"] for step in model.plan(g.feeds)["steps"]]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("depth", [200, 1535, 1700])
@pytest.mark.parametrize("form", ["rows", "rows with gaps", "pixels", "shared"])
def test_a_product_quantises_its_own_rows_to_the_same_bits(noise, form, depth, threads):
    x, w = noise(2, 151, depth), noise(depth, 200)
    x[0, 5] *= 1e-39
    x[1, 7, 3] = np.inf
    w[[3, 50, 199], 8] = 1e4  # These channels stay exact.
    g = Graph()
    if form == "pixels":
        image = g.input(x.reshape(2, 151, 1, depth))
        ends = [g.Conv(g.Transpose(image, perm=[0, 3, 1, 2]), w.T[..., None, None])]
    elif form == "rows with gaps":
        ends = [g.MatMul(g.Slice(g.input(np.dstack([x, x])), [0], [depth], [2]), w)]
    else:
        rows = g.input(x)
        ends = [g.Relu(g.MatMul(rows, w))]
        if form == "shared":
            ends.append(g.MatMul(rows, -w))
    options = {"precision": "fast", "threads": threads}
    fused = load(g.model(*ends), **options)
    apart = load(g.model(*ends), disable=["fused_quantizing"], **options)
    if "quantize" not in kernels(apart, g):
        pytest.skip(f"{tc.isa()} stays in float32 on this CPU")
    assert "quantize" not in kernels(fused, g) or form == "shared"
    other = {name: -value for name, value in g.feeds.items()}
    for feeds in (g.feeds, other):
        assert_same_bits(fused.run(feeds), apart.run(feeds))
    assert_same_bits(fused.run_many([g.feeds, other])[1], apart.run(other))
