"""Fixtures that give each test its own repeatable random numbers."""

import zlib

import numpy as np
import pytest

pytest.register_assert_rewrite("helpers", "hard_cases")


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so a test sees the same data alone as in the whole suite."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def noise(rng):
    from helpers import noise_source  # Its asserts are rewritten only if it is imported late.

    return noise_source(rng.integers(2**32))
