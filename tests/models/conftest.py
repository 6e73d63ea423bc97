"""Where the zoo lies."""

import os
from pathlib import Path

import pytest

from bench import zoo


@pytest.fixture
def directory():
    return Path(os.environ.get("ZOO", zoo.DIRECTORY))
