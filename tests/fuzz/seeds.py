"""A pytest plugin that keeps the small models which the tests load, as seeds for the fuzzers."""

import collections
import functools
import hashlib
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import tilecast as tc

LARGEST = 24_000
ALIKE = 3


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path, required=True, help="the folder to fill")


def with_constant_inputs(model, feeds):
    """Short inputs after the first are sizes, axes and scales, which a fuzzer should vary."""
    variant = onnx.ModelProto.FromString(model.SerializeToString())
    for value in list(variant.graph.input)[1:]:
        given = feeds.get(value.name)
        if isinstance(given, np.ndarray) and given.size <= 16:
            variant.graph.input.remove(value)
            variant.graph.initializer.append(onnx.numpy_helper.from_array(given, value.name))
    return variant


class Seeds:
    def __init__(self, folder):
        self.folder, self.load, self.kept = folder, tc.load, collections.Counter()
        for name in ("npy", "onnx", "tcm"):
            (folder / name).mkdir(parents=True, exist_ok=True)

    def keep(self, kind, contents):
        if len(contents) <= LARGEST:
            (self.folder / kind / hashlib.sha1(contents).hexdigest()).write_bytes(contents)

    def keep_model(self, contents, loaded, family):
        self.kept[family] += 1
        if self.kept[family] <= ALIKE:
            self.keep("onnx", contents)
            self.keep("tcm", loaded.to_bytes())

    def load_and_keep(self, source, **options):
        loaded = self.load(source, **options)
        path = Path(source) if isinstance(source, (str, os.PathLike)) else None
        if path and path.suffix == ".onnx" and path.stat().st_size <= LARGEST:
            graph = onnx.load(path, load_external_data=False).graph
            parts = {(node.op_type, *(a.name for a in node.attribute)) for node in graph.node}
            family = frozenset(parts), options.get("optimize", True), options.get("precision")
            self.keep_model(path.read_bytes(), loaded, family)
        return loaded

    def keep_node_cases(self):
        from conformance import as_arrays, node_cases

        for case in node_cases():
            if case.is_plain and "expanded" not in case.name:
                names = [value.name for value in case.model.graph.input]
                feeds = dict(zip(names, as_arrays(case.data_sets[0][0]), strict=False))
                contents = with_constant_inputs(case.model, feeds).SerializeToString()
                try:
                    self.keep_model(contents, self.load(contents), case.name)
                except (NotImplementedError, ValueError):
                    self.keep("onnx", contents)

    def keep_arrays(self):
        for number, code in enumerate(["|b1", "<i2", ">u4", "<f2", ">f8", "<c8", "<U2", "i4,f4"]):
            for major, shape in enumerate([(), (2, 3), (1, 0, 4)], 1):
                with (self.folder / "npy" / f"{number}-{major}").open("wb") as file:
                    array = np.zeros(shape, code, order="CF"[number % 2])
                    np.lib.format.write_array(file, array, (major, 0))


@pytest.fixture(scope="session", autouse=True)
def _keep_seeds(pytestconfig):
    seeds = Seeds(pytestconfig.option.seeds.resolve())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            tc, "load", functools.wraps(tc.load)(lambda *a, **k: seeds.load_and_keep(*a, **k))
        )
        yield
    seeds.keep_node_cases()
    seeds.keep_arrays()
