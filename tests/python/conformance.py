"""The onnx package's backend tests. As a script, it counts tilecast beside ONNX Runtime."""

import argparse
import collections
import dataclasses
import functools
import warnings
from pathlib import Path

import numpy as np
import onnx
from helpers import DTYPES, ROUNDING, assert_outputs, load, onnx_type, reopened
from onnx.backend.test.case.node import collect_testcases

PLAIN_TYPES = {onnx_type(dtype) for dtype in DTYPES}


@dataclasses.dataclass
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float = 1e-3
    atol: float = 1e-7

    @property
    def is_plain(self):
        values = (*self.model.graph.input, *self.model.graph.output)
        return all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in values)

    @property
    def is_random(self):
        """Whether the stored answer is one draw from NumPy's generator."""
        dropout = self.name.startswith("training_dropout") and "zero_ratio" not in self.name
        return dropout or self.name.startswith("bernoulli")

    def check(self, run):
        """`run` gives the outputs by name for the inputs by name."""
        graph = self.model.graph
        weights = {tensor.name for tensor in graph.initializer}
        names = [value.name for value in graph.input if value.name not in weights]
        for inputs, expected in self.data_sets:
            outputs = run(dict(zip(names, as_arrays(inputs), strict=True)))
            expected = as_arrays(expected)
            # The stored answers were computed in the case's precision, so they carry its rounding.
            rtol, atol = ROUNDING["float16" if expected[0].dtype == np.float16 else "float32"]
            tol = max(rtol, self.rtol), max(atol, self.atol)
            assert_outputs(self.model, outputs, expected, tol)


def as_arrays(values):
    to_array = onnx.numpy_helper.to_array
    return [to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values]


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The generators overflow and divide by zero on purpose.
        cases = collect_testcases(None)
    return [Case(c.name.removeprefix("test_"), c.model, c.data_sets, c.rtol, c.atol) for c in cases]


def stored_cases(folder):
    def tensors(data, kind):
        count = len(list(data.glob(f"{kind}_*.pb")))
        return [onnx.load_tensor(data / f"{kind}_{i}.pb") for i in range(count)]

    return [
        Case(
            path.parent.name.removeprefix("test_"),
            onnx.load(path),
            [(tensors(d, "input"), tensors(d, "output")) for d in path.parent.glob("test_data_*")],
        )
        for path in sorted(Path(folder).glob("*/model.onnx"))
    ]


def start_tilecast(model):
    return reopened(load(model)).run


def start_onnxruntime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in model.graph.output]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def verdict(case, start):
    try:
        case.check(start(case.model))
    except AssertionError:
        return "random" if case.is_random else "wrong"
    except Exception:  # noqa: BLE001 (ONNX Runtime's errors have no common base.)
        return "refused"
    return "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, help="of further cases, as onnx stores them"
    )
    suites = {"node": node_cases()}
    suites |= {folder.name: stored_cases(folder) for folder in parser.parse_args().folders}
    for engine, start in {"tilecast": start_tilecast, "ONNX Runtime": start_onnxruntime}.items():
        total = collections.Counter()
        for suite, cases in suites.items():
            counts = collections.Counter(verdict(case, start) for case in cases if case.is_plain)
            print(f"{engine}, {suite}: {dict(counts)}")
            total += counts
        print(
            f"{engine}: {total['right']} of {total.total()}, {total['right'] / total.total():.1%}"
        )


if __name__ == "__main__":
    main()
