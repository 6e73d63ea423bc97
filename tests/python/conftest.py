"""Repeatable random numbers for each test, and an option that loads every model on the GPU."""

import functools
import re
import zlib

import numpy as np
import pytest
import tilecast as tc

pytest.register_assert_rewrite("helpers", "hard_cases")

# The modules that check models' answers, and not the CPU's kernels or plans.
ON_ANY_DEVICE = re.compile(
    "test_(attention|composed|control_flow|conv|elementwise|hard_.*|indexing|matmul|microsoft|norms"
    "|networks|onnx_nodes|pooling|random_graphs|reductions|register_op|signals|views)"
)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where tc.load puts models by default")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: about the CPU's own kernels, plans or limits")
    config.addinivalue_line("markers", "large: too slow for an emulator or a sanitizer")
    config.addinivalue_line("markers", "native: bounds memory or time, which a sanitizer distorts")
    if config.option.device != "cpu":
        tc.load = functools.partial(tc.load, device=config.option.device)


def pytest_ignore_collect(collection_path, config):
    if config.option.device == "cpu":
        return collection_path.name == "device" or None
    beside = collection_path.suffix == ".py" and collection_path.parent.name == "python"
    return (beside and not ON_ANY_DEVICE.fullmatch(collection_path.stem)) or None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.config.option.device != "cpu" and item.get_closest_marker("cpu_only"):
        pytest.skip("it is about the CPU")
    try:
        return (yield)
    except NotImplementedError as refusal:
        if "the CUDA back end lacks" not in str(refusal) or item.path.parent.name == "device":
            raise
        pytest.skip(str(refusal).rpartition(": ")[2])


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so a test sees the same data alone as in the whole suite."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def noise(rng):
    from helpers import noise_source  # Its asserts are rewritten only if it is imported late.

    return noise_source(rng.integers(2**32))
