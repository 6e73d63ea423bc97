"""How long a call takes."""

import time
from collections.abc import Callable


def best_ms(call: Callable[[], object], budget_s: float = 0.02) -> float:
    """The fastest of at least three warm calls, since disturbances only ever slow one down."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + budget_s
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3
