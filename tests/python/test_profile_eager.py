"""tc.profile on eager calls: their work, and the cause of each layout copy."""

import gc

import numpy as np
import pytest
import tilecast as tc
from helpers import assert_mentions


def ones(*shape):
    return tc.tensor(np.ones(shape, np.float32))


def test_calls_show_under_their_own_names_with_their_work():
    a, b = ones(8, 32), ones(32, 4)
    with tc.profile(record_shapes=True) as p:
        for _ in range(3):
            tc.add(a @ b, a[0, :4])
    report = p.report()
    assert [(k["operation"], k["shapes"], k["flops"], k["bytes"]) for k in report["kernels"]] == [
        ("matmul", [[8, 32], [32, 4], [8, 4]], 3 * 2 * 8 * 32 * 4, 3 * 4 * (256 + 128 + 32)),
        ("add", [[8, 4], [4], [8, 4]], 3 * 32, 3 * 4 * (32 + 4 + 32)),
    ]
    assert report["calls"] == report["plan_hits"] + report["plan_misses"] == 6
    assert report["plan_hits"] >= 4
    assert_mentions(p.table(), "8x32, 32x4 -> 8x4", "add")


def test_views_and_reads_through_a_deferred_reshape_copy_nothing():
    x = ones(6, 10, 4)
    with tc.profile() as p:
        x.reshape(60, 4).T[1:, ::2]
        tc.exp(x.permute(1, 0, 2).reshape(10, 24))
        x.contiguous()
        x.clone()
    assert p.bytes_copied == 0


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda x: x.permute(1, 0, 2).contiguous(), "contiguous()"),
        (lambda x: x.permute(1, 0, 2).reshape(10, 24).T.contiguous(), "contiguous()"),
        (lambda x: x.permute(1, 0, 2).reshape(10, 24).numpy(), "reshape"),
        (lambda x: x.flip(0).numpy(), "flip"),
        (lambda x: tc.reshape(x, (24, 10), align=True), "align"),
        (lambda x: tc.reshape(x.clone().mT, (-1,), reuse_memory=True), "own memory"),
        (lambda x: x[:, :, :].copy_(x.mT.mT.flip(1)), "flip"),
    ],
)
def test_a_layout_copy_shows_with_its_exact_bytes_and_its_cause(action, cause):
    x = ones(6, 10, 4)
    with tc.profile() as p:
        action(x)
    assert p.bytes_copied == 4 * 6 * 10 * 4
    [copy] = [k for k in p.report()["kernels"] if k["copy_cause"]]
    assert cause in copy["copy_cause"]
    assert_mentions(p.table(), "960", copy["copy_cause"])


def test_peak_memory_is_what_was_held_at_once():
    x = ones(1000, 100)
    gc.collect()
    with tc.profile() as one:
        x + x
    with tc.profile() as two:
        for _ in range(5):
            x + x + x
    more = two.report()["peak_allocated_bytes"] - one.report()["peak_allocated_bytes"]
    assert more == pytest.approx(400_000, rel=0.5)


def test_work_on_a_stream_is_recorded():
    x = ones(100, 100)
    stream = tc.Stream()
    with tc.profile() as p:
        with tc.stream(stream):
            x @ x
        stream.synchronize()
    assert p.report()["flops"] == 2 * 100**3


def test_indexing_counts_what_it_picks_and_not_the_whole_table():
    table, rows = ones(1000, 16), tc.tensor(np.arange(10))
    places, updates = tc.tensor(np.zeros((10, 16), np.int64)), ones(10, 16)
    with tc.profile() as p:
        tc.index_select(table, 0, rows)
        table.scatter_(0, places, updates)
    moved = {k["kernel"]: k["bytes"] for k in p.report()["kernels"]}
    assert moved["gather"] == 2 * 4 * 160 + 8 * 10
    assert moved["scatter"] == 2 * 4 * 160 + 8 * 160
