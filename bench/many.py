"""Requests of unequal length on MiniLM: run_many beside the best that ONNX Runtime does."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial

import numpy as np

from bench import engines, suite
from bench.reference import Arrays

# Log-normal, with a median of 18 tokens and a tail that reaches a few hundred.
LENGTHS = np.clip(np.random.default_rng(0).lognormal(2.9, 0.8, 128).astype(int), 3, 256)
ROUNDS = 9
PATH = suite.MINILM.onnx_path(suite.DIRECTORY)


def padded(lengths: list[int]) -> Arrays:
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return {"input_ids": 2000 * mask, "attention_mask": mask, "token_type_ids": 0 * mask}


@cache
def serve(engine: str, batch: int) -> Callable[[], object]:
    """tilecast takes the requests as they come. The peer gets them sorted into padded batches."""
    threads = len(os.sched_getaffinity(0))
    module = engines.module_of(engine)
    if engine == engines.SUBJECT:
        return partial(module.load(PATH, threads=threads).run_many, [padded([n]) for n in LENGTHS])
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    session = module.InferenceSession(PATH, options)
    ordered = sorted(LENGTHS)
    batches = [padded(ordered[i : i + batch]) for i in range(0, len(ordered), batch)]
    return lambda: [session.run(None, inputs) for inputs in batches]


def milliseconds(engine: str, batch: int) -> float:
    run = serve(engine, batch)
    start = time.perf_counter()
    run()
    spent = time.perf_counter() - start
    time.sleep(0.1)  # Its threads fall asleep before the next one's turn.
    return spent * 1e3


def main() -> None:
    print(f"{len(LENGTHS)} requests of {LENGTHS.min()} to {LENGTHS.max()} tokens")
    contenders = [(engines.SUBJECT, 0), *(("onnxruntime", n) for n in (1, 4, 8, 16))]
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = {who: stack.enter_context(context.Pool(1)) for who in contenders}
        rounds = [[pools[who].apply(milliseconds, who) for who in pools] for _ in range(1 + ROUNDS)]
    ours, *others = map(statistics.median, zip(*rounds[1:], strict=True))
    peer = {batch: ms for (_, batch), ms in zip(contenders[1:], others, strict=True)}
    for batch, ms in peer.items():
        print(f"onnxruntime, batches of {batch}: {ms:.1f} ms")
    print(f"tilecast: {ours:.1f} ms, {min(peer.values()) / ours:.2f}x the best of those")


if __name__ == "__main__":
    main()
