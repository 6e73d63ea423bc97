"""The offline model and shape buckets."""

import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tilecast as tc
from helpers import (
    Graph,
    assert_outputs,
    assert_passes_in_child,
    assert_same_bits,
    load,
    parse,
    raises,
    reopened,
)
from networks import cnn, decoder, encoder, feeds_for
from reference import evaluate

DATA = Path(__file__).parent / "data"


@pytest.fixture
def saved(tmp_path):
    load(encoder()).save(tmp_path / "model.tcm")
    return tmp_path / "model.tcm"


@pytest.mark.parametrize("network", [encoder, decoder, cnn])
@pytest.mark.parametrize("mmap", [False, True])
def test_a_saved_model_gives_the_same_bits_at_any_shape(rng, network, mmap):
    model = load(network())
    again = reopened(reopened(model), mmap=mmap, threads=3)
    assert [repr(value) for value in again.inputs] == [repr(value) for value in model.inputs]
    for batch, size in [(1, 9), (3, 30)]:
        feeds = feeds_for(network, rng, batch, size)
        assert_same_bits(again.run(feeds), model.run(feeds))


@pytest.mark.parametrize("network", [encoder, cnn])
def test_files_of_format_version_1_open(rng, network):
    """They were compiled from the seeded networks, and must never be written anew."""
    feeds = feeds_for(network, rng, 2, 11)
    outputs = tc.load(DATA / f"{network.__name__}.v1.tcm").run(feeds)
    assert_outputs(network(), outputs, evaluate(network(), feeds), (1e-4, 1e-4))


def test_an_initializer_can_still_be_overridden():
    model = parse("(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", {"w": [2, 3]})
    again, x = reopened(load(model)), np.ones(2, np.float32)
    assert again.run({"x": x})["y"].tolist() == [2, 3]
    assert again.run({"x": x, "w": 5 * x})["y"].tolist() == [5, 5]


def test_equal_weights_are_stored_once(noise, tmp_path):
    g = Graph()
    x, w = g.input(noise(1, 256)), noise(256, 256)
    for _ in range(4):
        x = g.Softmax(g.MatMul(x, w.copy()))
    load(g.model(x)).save(tmp_path / "model.tcm")
    assert (tmp_path / "model.tcm").stat().st_size < 1.05 * 4 * w.size


def test_a_truncated_file_is_refused(saved):
    whole = saved.read_bytes()
    for size in (3, 8, 63, 64, 1000, len(whole) - 1):
        saved.write_bytes(whole[:size])
        with raises(ValueError, "truncated", size):
            tc.load(saved)


@pytest.mark.parametrize("mmap", [False, True])
def test_an_altered_file_is_refused(saved, rng, mmap):
    whole = saved.read_bytes()
    for place in [*range(8), *range(12, 64), *rng.integers(64, len(whole), 40), len(whole) - 1]:
        damaged = bytearray(whole)
        damaged[place] ^= 1
        saved.write_bytes(damaged)
        with raises(ValueError, "altered"):
            tc.load(saved, mmap=mmap)
    saved.write_bytes(whole + b"\0")
    with raises(ValueError, "altered"):
        tc.load(saved, mmap=mmap)


def test_a_newer_format_is_refused(saved):
    whole = saved.read_bytes()
    saved.write_bytes(whole[:8] + (37).to_bytes(4, "little") + whole[12:])
    with raises(NotImplementedError, "version 37", "newer"):
        tc.load(saved)


@pytest.mark.parametrize("action", [signal.SIG_IGN, signal.SIG_DFL], ids=["error", "killed"])
def test_an_interrupted_save_leaves_the_old_file_whole(saved, action):
    before, other = saved.read_bytes(), saved.with_name("other.onnx")
    onnx.save(decoder(), other)

    def limit_files():
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    command = ["tilecast", "compile", other, "-o", saved]
    result = subprocess.run(command, preexec_fn=limit_files, capture_output=True, check=False)
    assert result.returncode != 0
    assert saved.read_bytes() == before
    if action == signal.SIG_IGN:
        assert b"cannot write" in result.stderr
        assert set(saved.parent.iterdir()) == {saved, other}


def test_overwriting_the_file_changes_nothing_in_a_loaded_model(saved, rng):
    def overwrite():
        model, feeds = tc.load(saved), feeds_for(encoder, rng, 1, 5)
        before = model.run(feeds)
        shutil.copyfile(DATA / "cnn.v1.tcm", saved)
        assert_same_bits(model.run(feeds), before)

    assert_passes_in_child(overwrite)


def test_a_mapped_model_survives_saving_over_its_file(saved, rng):
    model, feeds = tc.load(saved, mmap=True), feeds_for(encoder, rng, 1, 5)
    before = model.run(feeds)
    assert str(saved) in Path("/proc/self/maps").read_text()
    load(cnn()).save(saved)
    assert_same_bits(model.run(feeds), before)


def test_options_that_need_the_source_are_refused(saved):
    for options in ({"optimize": False}, {"disable": ["attention"]}, {"precision": "fast"}):
        with raises(ValueError, "compile"):
            tc.load(saved, **options)
    with raises(ValueError, "mmap", ".tcm"):
        load(encoder(), mmap=True)
    with raises(ValueError, "ONNX"):
        tc.load(saved).save(saved.with_suffix(".onnx"))


def test_inner_values_of_a_saved_model(noise):
    g = Graph()
    product = g.MatMul(g.input(noise(3, 4)), noise(4, 5))
    activated = g.Relu(product)
    model = g.model(g.Softmax(activated))
    expected = load(model, outputs=[activated]).run(g.feeds)
    assert_same_bits(reopened(load(model), outputs=[activated]).run(g.feeds), expected)
    with raises(ValueError, product, "fused"):
        reopened(load(model), outputs=[product])


@pytest.mark.parametrize("keys", [("batch", "length"), ("ids:0", "mask:1")])
def test_buckets_change_no_answer_in_or_out_of_them(rng, keys):
    plain = load(encoder())
    bucketed = reopened(load(encoder(), buckets=dict(zip(keys, [[1, 4], [8, 16]], strict=True))))
    for batch, size in [(4, 8), (3, 9)]:
        feeds = feeds_for(encoder, rng, batch, size)
        assert_same_bits(bucketed.run(feeds), plain.run(feeds))


def test_a_bucket_is_planned_at_load():
    with raises(ValueError, "bucket", "999"):
        load(encoder(), buckets={"length": [8, 999]})


@pytest.mark.parametrize("key", ["size", "ids:2", ""])
def test_an_unknown_bucket_lists_the_real_ones(key):
    with raises(ValueError, '"batch"', '"length"', '"ids:1"'):
        load(encoder(), buckets={key: [1]})


def test_the_command_line_saves_buckets_with_the_model(tmp_path):
    onnx.save(encoder(), tmp_path / "model.onnx")
    command = ["tilecast", "compile", tmp_path / "model.onnx", "--bucket", "length=4,8"]
    subprocess.run(command, check=True, capture_output=True)
    command = ["tilecast", "inspect", "--plan", tmp_path / "model.tcm"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "length in [4, 8]" in text
    assert "attention" in text
