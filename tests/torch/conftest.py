"""Gives each test its own repeatable random numbers, and a compiler that remembers nothing."""

import zlib

import pytest
import torch

# The models are tiny, and two pools that take turns only get in each other's way.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption(
        "--all-samples", action="store_true", help="run every OpInfo sample, in more dtypes"
    )


@pytest.fixture(autouse=True)
def seeded(request):
    torch.manual_seed(zlib.crc32(request.node.name.encode()))
