"""tilecast.InferenceSession. The answers are ONNX Runtime's own where that is installed."""

import importlib.util
import queue
import subprocess
import sys
import threading

import numpy as np
import pytest
import tilecast as tc
from helpers import DTYPES, Graph, assert_close, parse, raises, reopened, tensor
from onnx import helper
from serving import FOR_EVER, counter, trips

CPU = "CPUExecutionProvider"
X = tensor([[1.0, -2, 3], [4, 5, -6]])


@pytest.fixture(params=["tilecast", "onnxruntime"])
def ort(request, monkeypatch):
    """A test that takes this is a program that switches by its import."""
    if importlib.util.find_spec(request.param) is None:
        pytest.skip("ONNX Runtime is not installed")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module(request.param)


@pytest.fixture
def contents():
    model = parse(
        """(float[batch,3] x, int64[?] k, float[1] bias) => (float[batch,3] y, int64[?] negated) {
            r = Relu(x)  y = Add(r, bias)  negated = Neg(k) }""",
        {"bias": [1]},
    )
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "the model", "the graph"
    helper.set_model_props(model, {"names": "{0: 'café'}", "stride": "32"})
    return model.SerializeToString()


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


@pytest.mark.parametrize("source", [bytes, str, "path"])
def test_runs(ort, contents, tmp_path, source):
    path = tmp_path / "m.onnx"
    path.write_bytes(contents)
    session = ort.InferenceSession({bytes: contents, str: str(path), "path": path}[source])
    feeds, y = {"x": X, "k": tensor([7, 8])}, np.maximum(X, 0) + 1
    answers = {"y": y, "negated": [-7, -8]}
    for names in (None, [], ["y"], ["negated", "y"]):
        outputs = session.run(names, feeds)
        assert type(outputs) is list
        for output, name in zip(outputs, names or answers, strict=True):
            assert_close(output, answers[name])
    assert_close(session.run(["y"], {"x": X.tolist(), "k": [1]})[0], y)
    assert_close(session.run(output_names=["y"], input_feed=feeds | {"bias": X[0, 2:]})[0], y + 2)
    with pytest.raises(Exception, match="nowhere"):
        session.run(["nowhere"], feeds)
    with pytest.raises(ValueError, match="k"):
        session.run(None, {"x": X})


def test_descriptions(ort, contents):
    session = ort.InferenceSession(contents, providers=[CPU])
    image, ids = ("tensor(float)", ["batch", 3]), ("tensor(int64)", [None])
    assert described(session.get_inputs()) == [("x", *image), ("k", *ids)]
    assert described(session.get_outputs()) == [("y", *image), ("negated", *ids)]
    assert described(session.get_overridable_initializers()) == [("bias", "tensor(float)", [1])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.domain) == ("maker", "test", "org.example")
    assert (meta.description, meta.graph_description, meta.version) == ("the model", "the graph", 7)
    assert meta.custom_metadata_map == {"names": "{0: 'café'}", "stride": "32"}


def test_the_names_of_types_and_the_shapes_of_scalars_and_unknown_ranks(ort):
    g = Graph(opset=17)
    model = g.model(*(g.Identity(g.input(0, dtype)) for dtype in DTYPES))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    names = [{"float32": "float", "float64": "double"}.get(dtype, dtype) for dtype in DTYPES]
    inputs = ort.InferenceSession(model.SerializeToString()).get_inputs()
    assert [(x.type, x.shape) for x in inputs] == [(f"tensor({name})", []) for name in names]


def test_providers(ort, contents):
    assert CPU in ort.get_available_providers() and ort.get_device() in ("CPU", "GPU")
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        session = ort.InferenceSession(contents, None, ["TensorrtExecutionProvider", (CPU, {})])
    assert session.get_providers() == [CPU]
    session.set_providers([CPU], [{}])
    assert session.get_provider_options() == {CPU: {}}


def test_usual_options(ort, contents):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = 2, 1
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level, options.enable_cpu_mem_arena = 3, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 2
    session = ort.InferenceSession(contents, sess_options=options)
    assert session.get_session_options().intra_op_num_threads == 2
    assert_close(session.run(None, {"x": X, "k": [1]}, ort.RunOptions())[1], [-1])

    results = queue.Queue()
    session.run_async(["negated"], {"x": X, "k": tensor([4])}, lambda *r: results.put(r), "mine")
    [negated], data, error = results.get()
    assert (negated.tolist(), data, error) == ([-4], "mine", "")
    session.run_async(None, {"x": X.T.copy(), "k": tensor([4])}, lambda *r: results.put(r), None)
    assert "x" in results.get()[2]


def test_terminate(ort):
    session, options = ort.InferenceSession(counter().SerializeToString()), ort.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for count in (FOR_EVER, 1):
        with pytest.raises(Exception, match="terminate"):
            session.run(None, trips(count), options)
    options.terminate = False
    assert session.run(None, trips(2), options)[0][0] == 2


def test_the_options_that_count_reach_the_model(contents):
    options = tc.SessionOptions()
    options.intra_op_num_threads = 3

    def steps():
        model = tc.InferenceSession(contents, options).model
        assert model.threads == 3
        return len(model.plan({"x": X, "k": tensor([1])})["steps"])

    assert steps() == 2
    options.graph_optimization_level = tc.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert steps() == 3


@pytest.mark.parametrize(
    ("change", "fact"),
    [
        (lambda o: setattr(o, "enable_profiling", True), "tilecast.profile"),
        (lambda o: setattr(o, "optimized_model_filepath", "m.onnx"), "save"),
        (lambda o: o.add_session_config_entry("session.set_denormal_as_zero", "1"), "denormal"),
        (lambda o: o.add_free_dimension_override_by_name("batch", 1), "dynamic axis"),
        (lambda o: o.add_initializer("bias", None), "initializer"),
        (lambda o: o.register_custom_ops_library("ops.so"), "plugins"),
    ],
)
def test_options_that_would_be_ignored_at_a_cost_are_refused(contents, change, fact):
    options = tc.SessionOptions()
    with raises(NotImplementedError, fact):
        change(options)
        tc.InferenceSession(contents, options)


def test_wrong_providers_are_refused(contents):
    with raises(NotImplementedError, "use_tf32"):
        tc.InferenceSession(contents, providers=[(CPU, {"use_tf32": 1})])
    with raises(ValueError, "one entry for each"):
        tc.InferenceSession(contents, None, [CPU], [{}, {}])
    with raises(TypeError, "list"):
        tc.InferenceSession(contents, providers=CPU)


def test_a_tcm_file_keeps_the_metadata(contents):
    session = tc.InferenceSession(contents)
    saved = reopened(session.model).to_bytes()
    assert tc.InferenceSession(saved).get_modelmeta() == session.get_modelmeta()


def test_importing_tilecast_imports_nothing_heavy():
    script = "import sys, tilecast; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"ray", "torch", "onnx", "asyncio", "concurrent.futures", "logging"} & set(modules)
