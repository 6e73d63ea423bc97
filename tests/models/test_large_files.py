"""A model whose weights, and even one weight, take more bytes than a protobuf message can hold."""

import numpy as np
import onnx
import tilecast as tc
from onnx import TensorProto, helper

ROWS, WIDTH = 2**19 + 2**10, 2**10


def external(name, dims, offset):
    weights = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=dims)
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "weights.bin", "offset": offset}.items():
        weights.external_data.add(key=key, value=str(value))
    return weights


def test_weights_over_two_gigabytes_at_offsets_over_four(tmp_path):
    rng = np.random.default_rng(0)
    ids = np.array([0, ROWS // 2, ROWS - 1])
    rows, matrix = (rng.standard_normal(shape, np.float32) for shape in [(3, WIDTH), (WIDTH, 8)])
    # The file has holes, so it takes next to no room.
    with open(tmp_path / "weights.bin", "wb") as file:
        for offset, values in [*zip(ids * WIDTH * 4, rows, strict=True), (2**32 + 4, matrix)]:
            file.seek(offset)
            file.write(values.tobytes())
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "ids"], ["rows"]),
            helper.make_node("MatMul", ["rows", "matrix"], ["y"]),
        ],
        "large",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, [3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [3, 8])],
        [external("table", [ROWS, WIDTH], 0), external("matrix", [WIDTH, 8], 2**32 + 4)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, tmp_path / "model.onnx")

    tc.load(tmp_path / "model.onnx").save(path := tmp_path / "model.tcm")
    assert path.stat().st_size > 2**31
    for mmap in (False, True):
        y = tc.load(path, mmap=mmap).run({"ids": ids})["y"]
        np.testing.assert_allclose(y, rows.astype(np.float64) @ matrix, atol=1e-3)
    path.unlink()
