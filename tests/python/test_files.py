"""Model files and their external data: good ones load, and bad ones say what is wrong."""

import os

import numpy as np
import onnx
import pytest
import tilecast as tc
from helpers import (
    DTYPES,
    EXACT,
    Graph,
    assert_close,
    assert_passes_in_child,
    check,
    onnx_type,
    parse,
    raises,
    sample,
    tensor,
)

WEIGHTS, BIAS = tensor(np.arange(35).reshape(5, 7)), tensor(np.arange(7))
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 90387606\n"


def affine():
    graph = "(float[N,5] x) => (float[N,7] y) { m = MatMul(x, w)  y = Add(m, b) }"
    return parse(graph, {"w": WEIGHTS, "b": BIAS})


def assert_is_affine(model):
    assert_close(model.run({"x": np.eye(5, dtype=np.float32)})["y"], WEIGHTS + BIAS, EXACT)


def save_external(path, location, data_path):
    """Saves `affine` with its weights in `data_path`, to which the model refers as `location`."""
    model, data = affine(), b"pad"  # Three bytes, so that no weight is aligned in the file.
    for weight in model.graph.initializer:
        onnx.external_data_helper.set_external_data(
            weight, location, len(data), len(weight.raw_data)
        )
        data += weight.raw_data
        weight.ClearField("raw_data")
    for file, contents in [(path, model.SerializeToString()), (data_path, data)]:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(contents)


@pytest.fixture
def path(tmp_path_factory):
    """Unlike `tmp_path`, it doesn't hold the test's name, which a message would then match."""
    return tmp_path_factory.mktemp("files") / "model.onnx"


@pytest.fixture
def data_path(path):
    """The external data of a model that is saved at `path`."""
    data_path = path.with_name("weights.bin")
    save_external(path, data_path.name, data_path)
    return data_path


@pytest.mark.parametrize("kind", [str, lambda path: path], ids=["str", "Path"])
def test_a_path_of_either_kind_with_any_characters(path, kind):
    path = path.with_name("modèle 模型.onnx")
    onnx.save(affine(), path)
    assert_is_affine(tc.load(kind(path)))


@pytest.mark.parametrize("name", ["модель", "نموذج", "मॉडल 🙂", os.fsdecode(b"caf\xe9")], ids=ascii)
def test_folders_and_files_in_any_script_or_encoding(tmp_path, name):
    path, location = tmp_path / name / f"{name}.onnx", "重み.bin"
    save_external(path, location, path.with_name(location))
    tc.load(path).save(path.with_suffix(".tcm"))
    assert_is_affine(tc.load(str(path.with_suffix(".tcm")), mmap=True))
    with raises(FileNotFoundError, "missing"):
        tc.load(path.with_name("missing"))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_contents_in_place_of_a_path(path, kind):
    model = tc.load(kind(affine().SerializeToString()), threads=1)
    assert_is_affine(model)
    model.save(path.with_suffix(".tcm"))
    assert_is_affine(tc.load(kind(path.with_suffix(".tcm").read_bytes())))


def test_contents_are_not_needed_after_loading(path):
    tc.load(affine().SerializeToString()).save(path.with_suffix(".tcm"))
    for original in (affine().SerializeToString(), path.with_suffix(".tcm").read_bytes()):
        contents = bytearray(original)
        model = tc.load(contents)
        contents[:] = bytes(len(contents))
        assert_is_affine(model)


def test_contents_that_cannot_be_loaded(path, data_path):
    with raises(ValueError, data_path.name, "from its path"):
        tc.load(path.read_bytes())
    with raises(ValueError, "mmap"):
        tc.load(path.read_bytes(), mmap=True)
    with raises(ValueError, "truncated"):
        tc.load(path.read_bytes()[:40])
    with raises(ValueError, "empty"):
        tc.load(b"")


def test_a_newer_ir_version_with_unknown_fields_loads(path):
    model = affine()
    model.ir_version = onnx.IR_VERSION + 10
    field_1000 = b"\xc2\x3e\x03new"
    path.write_bytes(model.SerializeToString() + field_1000)
    assert_is_affine(tc.load(path))


@pytest.mark.parametrize("dtype", DTYPES)
def test_weights_in_typed_fields_instead_of_raw_bytes(rng, dtype):
    g = Graph()
    v = sample(rng, dtype, 9)
    g.initializers.append(onnx.helper.make_tensor("w", onnx_type(dtype), v.shape, v))
    check(g, {g.Gather("w", g.input(np.arange(9))): v}, EXACT)


def test_a_model_does_not_depend_on_its_files_after_loading(path, data_path):
    external = tc.load(path)
    onnx.save(affine(), path)
    embedded = tc.load(path)
    for file in (path, data_path):
        with file.open("r+b") as stream:  # In place, which a lingering mapping would show.
            stream.write(bytes(file.stat().st_size))
        file.unlink()
    assert_is_affine(external)
    assert_is_affine(embedded)


def test_missing_file(path):
    with raises(FileNotFoundError, path):
        tc.load(path)


def test_directory(path):
    path.mkdir()
    with raises((OSError, ValueError), path, "directory"):
        tc.load(path)


@pytest.mark.parametrize(
    ("contents", "fact"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(LFS_POINTER.encode(), "Git LFS", id="lfs"),
        pytest.param(affine().SerializeToString()[:-60], "truncated", id="truncated"),
        pytest.param(b"<!DOCTYPE html><html><body>Not found</body></html>", "ONNX", id="html"),
        pytest.param(b'{"architectures": ["BertModel"]}', "ONNX", id="json"),
        pytest.param(b"PK\x03\x04" + bytes(60), "ONNX", id="zip"),
        pytest.param(bytes(256), "ONNX", id="zeros"),
        pytest.param(b"\xff" * 256, "ONNX", id="ones"),
    ],
)
def test_a_file_that_is_no_model(path, contents, fact):
    path.write_bytes(contents)
    with raises(ValueError, path.name, fact):
        tc.load(path)


def test_truncation_at_every_length(path):
    contents = affine().SerializeToString()
    for length in range(len(contents)):
        path.write_bytes(contents[:length])
        with raises(ValueError):
            tc.load(path)


def test_a_damaged_byte_gives_an_error_or_a_model_but_never_a_crash(path):
    contents = affine().SerializeToString()

    def try_each():
        refused = 0
        for position, flip in np.ndindex(len(contents), 3):
            damaged = bytearray(contents)
            damaged[position] ^= (0x01, 0x08, 0x80)[flip]
            path.write_bytes(damaged)
            try:
                tc.load(path).run({"x": np.eye(5, dtype=np.float32)})
            except (ValueError, NotImplementedError):
                refused += 1
        assert 0 < refused < 3 * len(contents)

    assert_passes_in_child(try_each)


@pytest.mark.parametrize("dims", [[5, 8], [5, -7], [2**40, 2**40]], ids=str)
def test_a_weight_whose_shape_does_not_fit_its_bytes(path, dims):
    model = affine()
    weight = model.graph.initializer[0]
    weight.name = model.graph.node[0].input[1] = "projection"
    weight.dims[:] = dims
    onnx.save(model, path)
    with raises(ValueError, "projection"):
        tc.load(path)


@pytest.mark.parametrize("location", ["weights.bin", "data/weights.bin", "./weights..bin"])
def test_external_data_is_found_beside_the_model(path, location):
    save_external(path, location, path.parent / location)
    assert_is_affine(tc.load(path))


def test_external_data_of_a_model_named_by_a_relative_path(path, data_path, monkeypatch):
    monkeypatch.chdir(path.parent)
    assert_is_affine(tc.load(path.name))


def test_external_data_in_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main" / "onnx"
    save_external(blobs / "1f3a", "model.onnx_data", blobs / "9c0d")
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1f3a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/9c0d")
    assert_is_affine(tc.load(snapshot / "model.onnx"))


def test_missing_external_data(path, data_path):
    data_path.unlink()
    with raises(FileNotFoundError, data_path.name):
        tc.load(path)


def test_short_external_data(path, data_path):
    short = data_path.read_bytes()[:-1]
    data_path.write_bytes(short)
    with raises(ValueError, data_path.name, len(short)):
        tc.load(path)


def test_external_data_that_is_an_lfs_pointer(path, data_path):
    data_path.write_text(LFS_POINTER)
    with raises(ValueError, data_path.name, "Git LFS"):
        tc.load(path)


@pytest.mark.parametrize("location", ["../outside.bin", "inner/../../outside.bin", "{absolute}"])
def test_external_data_outside_the_models_folder_is_refused(tmp_path, location):
    path, outside = tmp_path / "model" / "model.onnx", tmp_path / "outside.bin"
    save_external(path, location.format(absolute=outside), outside)
    path.with_name("inner").mkdir()
    with raises(ValueError, outside.name):
        tc.load(path)


@pytest.mark.parametrize("location", ["link.bin", "linked/outside.bin", "linked/../outside.bin"])
def test_external_data_cannot_leave_the_folder_through_a_link(tmp_path, location):
    path, outside = tmp_path / "model" / "model.onnx", tmp_path / "private" / "outside.bin"
    save_external(path, location, outside)
    save_external(path, location, tmp_path / "outside.bin")
    path.with_name("link.bin").symlink_to(outside)
    path.with_name("linked").symlink_to(outside.parent)
    with raises(ValueError, location, "outside the model's folder"):
        tc.load(path)


def test_a_link_in_the_hugging_face_cache_cannot_lead_elsewhere(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    save_external(blobs / "1f3a", "model.onnx_data", tmp_path / "token")
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1f3a")
    (snapshot / "model.onnx_data").symlink_to("../../token")
    with raises(ValueError, "outside the model's folder"):
        tc.load(snapshot / "model.onnx")


def test_external_data_that_is_a_pipe_does_not_block(path, data_path):
    data_path.unlink()
    os.mkfifo(data_path)
    with raises(ValueError, data_path.name, "pipe"):
        tc.load(path)
