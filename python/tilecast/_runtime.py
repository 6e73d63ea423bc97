"""The current stream, and the cache of eager plans."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilecast import _core
from tilecast._core import Stream

# Queued work may hold arrays of Python's, which it must let go of while Python still runs.
atexit.register(_core.synchronize)


@contextmanager
def stream(stream: Stream | None) -> Iterator[Stream | None]:
    """Queues this thread's eager calls on `stream` within the block. With None they run at once."""
    before = _core._exchange_stream(stream)
    try:
        yield stream
    finally:
        _core._exchange_stream(before)


class CacheInfo(NamedTuple):
    """How often an eager call found its plan or made it, and how many plans are kept."""

    hits: int
    misses: int
    size: int
    max_size: int


def cache_info() -> CacheInfo:
    """The counters of the cache that `set_reshape_cache` governs."""
    return CacheInfo(*_core._cache_info())
