"""tilecast.ray: batches in this process, and then on a cluster that loses an actor and a node."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import ray
import tilecast as tc
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper
from tilecast.ray import Predictor

WEIGHTS = np.random.default_rng(0).standard_normal((8, 5)).astype(np.float32)


def contents(graph="(float[] x) => (float[] y) { p = MatMul(x, w)  y = Tanh(p) }"):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> test {graph}')
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model.SerializeToString()


def features(ids):
    return np.sin(np.outer(ids, np.arange(1, 9))).astype(np.float32)


def answer(x):
    return np.tanh(x.astype(np.float64) @ WEIGHTS)


def test_columns_are_renamed_and_kept():
    batch = {"id": np.arange(4), "other": np.ones(4), "vector": features(range(4))}
    result = Predictor(contents(), columns={"x": "vector"})(batch)
    assert list(result) == ["id", "other", "y"]
    assert_allclose(result["y"], answer(batch["vector"]), atol=1e-5)
    keeping = Predictor(contents(), columns={"x": "vector"}, keep=["vector"])
    assert list(keeping(batch)) == ["vector", "y"]


def test_a_model_keeps_its_options():
    predictor = Predictor(tc.load(contents(), outputs=["p"]), threads=3)
    assert predictor.model.threads == 3
    assert list(predictor({"x": features(range(2))})) == ["p"]


@pytest.mark.parametrize(
    ("graph", "batch", "fact"),
    [
        ("y = Neg(x)", {"z": np.ones(3, "f4")}, "no column 'x'"),
        ("y = Neg(x)", {"x": np.ones(3, "f4"), "y": np.ones(3)}, "would replace"),
        ("y = ReduceSum(x)", {"x": np.ones(3, "f4")}, "3 rows"),
        ("y = Neg(x)", {"x": np.ones(3, "f8")}, "float64"),
    ],
)
def test_a_batch_that_does_not_fit(graph, batch, fact):
    with pytest.raises(ValueError, match=fact):
        Predictor(contents(f"(float[] x) => (float[] y) {{ {graph} }}"))(batch)


@pytest.mark.parametrize(("cpus", "threads"), [(0.5, 1), (3, 3)])
def test_an_actor_has_a_thread_for_each_of_its_cpus(cluster, cpus, threads):
    class Counting(Predictor):
        def threads(self):
            return self.model.threads

    actor = ray.remote(Counting).options(num_cpus=cpus).remote(tc.load(contents(), threads=7))
    assert ray.get(actor.threads.remote()) == threads
    ray.kill(actor)


def test_models_and_tensors_travel_to_tasks_and_back(cluster):
    model, x = tc.load(contents()), tc.tensor(features(range(6)))
    run = ray.remote(lambda model, x: tc.asarray(model.run({"x": x})["y"]))
    y = ray.get(run.remote(ray.put(model), x))
    assert isinstance(y, tc.Tensor)
    assert_array_equal(y, model.run({"x": x})["y"])


def test_no_row_is_lost_with_an_actor_and_then_a_node(cluster, tmp_path):
    killed, hanging = tmp_path / "killed", tmp_path / "hanging"

    class Mortal(Predictor):
        """Each dies at its third batch: the first by itself, and the second with its node."""

        batches = 0

        def __call__(self, batch):
            result = super().__call__(batch)
            self.batches += 1
            if self.batches == 3 and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if self.batches == 3 and not hanging.exists():
                hanging.touch()
                time.sleep(600)
            facts = {"pid": os.getpid(), "threads": self.model.threads}
            return result | {name: np.full(len(batch["id"]), x) for name, x in facts.items()}

    x = features(range(1200))
    data = ray.data.from_items(
        [{"id": i, "x": x[i]} for i in range(len(x))], override_num_blocks=12
    )
    # Only the second node has three CPUs.
    predictions = data.map_batches(
        Mortal,
        fn_constructor_args=(tc.load(contents()),),
        num_cpus=3,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(predictions.take_all)
        while not hanging.exists() and not reading.done():
            time.sleep(0.05)
        cluster.replace_worker()
        rows = sorted(reading.result(), key=lambda row: row["id"])
    assert killed.exists() and hanging.exists()
    assert [row["id"] for row in rows] == list(range(len(x)))
    assert_allclose(np.stack([row["y"] for row in rows]), answer(x), atol=1e-5)
    assert len({row["pid"] for row in rows}) > 1
    assert {row["threads"] for row in rows} == {3}


def test_the_manuals_stage_on_rows_of_unequal_length(cluster):
    graph = "(int64[b, n] input_ids) => (float[b, n, 5] last_hidden_state)"
    body = "{ clipped = Min(input_ids, last)  last_hidden_state = Gather(w, clipped) }"
    names = {"np": np, "model": tc.load(contents(f"{graph} <int64 last = {{7}}> {body}"))}
    page = Path(__file__).parents[2].joinpath("docs/serving.md").read_text()
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], names)  # noqa: S102
    assert sorted(row["id"] for row in names["embedded"]) == list(range(100))
    for row in names["embedded"]:
        ids = np.minimum(np.arange(1 + row["id"] % 9), 7)
        assert_array_equal(row["last_hidden_state"], WEIGHTS[ids])
