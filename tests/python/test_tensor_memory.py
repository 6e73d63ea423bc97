"""When a tensor's memory is shared, deferred or copied, and its exchange with other libraries."""

import array
import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import tilecast as tc
from helpers import load, parse, raises
from tensor_cases import assert_equal, counting


def merged_heads(x):
    """No strides express this reshape."""
    order = (0, 2, 1, 3)
    b, h, n, d = x.shape
    return (x.permute(order) if isinstance(x, tc.Tensor) else x.transpose(order)).reshape(
        b, n, h * d
    )


def allocated():
    return tc.memory_stats()["allocated_bytes"]


def test_views_share_and_report_their_layout():
    t, a = counting(4, 6)
    v = t[1:, ::-2]
    assert (v.shape, v.stride(), v.stride(-1), v.storage_offset()) == ((3, 3), (6, -2), -2, 11)
    assert v.data_ptr() == t.data_ptr() + 44
    views = [t.narrow(1, -3, 2), t.select(0, 1), t.mT, t.unsqueeze(axis=0).squeeze(), t.flatten()]
    views += [*t.chunk(3), *t.split([1, 5], 1), *t.split(4, axis=1), tc.broadcast_to(t, (2, 4, 6))]
    arrays = [a[:, 3:5], a[1], a.T, a, a.ravel(), a[:2], a[2:], a[:, :1], a[:, 1:], a[:, :4]]
    for view, expected in zip(views, [*arrays, a[:, 4:], np.stack([a, a])], strict=True):
        assert tc.shares_memory(view, t)
        assert_equal(view, expected)


def test_channels_last():
    t, a = counting(2, 3, 4, 5)
    last = t.contiguous(memory_format=tc.channels_last)
    assert last.stride() == (last + 1).stride() == last.clone().stride() == (60, 1, 15, 3)
    assert last.is_contiguous(memory_format=tc.channels_last) and not last.is_contiguous()
    assert last.contiguous(tc.channels_last) is last
    assert_equal(last, a)


@pytest.mark.parametrize(
    ("error", "facts", "misuse"),
    [
        (ValueError, ["axes 1 and 2"], lambda t: t.permute(0, 2, 1).view(2, 12)),
        (ValueError, ["24 elements", "5,-1"], lambda t: t.reshape(5, -1)),
        (ValueError, ["-1,-1"], lambda t: t.reshape(-1, -1)),
        (ValueError, ["twice"], lambda t: t.permute(0, 1, 1)),
        (ValueError, ["broadcast"], lambda t: t.expand(4, 3, 4)),
        (ValueError, ["add up"], lambda t: t.split([1, 1], 1)),
        (ValueError, ["outside", "24"], lambda t: t.as_strided((5, 5), (5, 1))),
        (ValueError, ["outside"], lambda t: t.as_strided((2,), (-1,))),
        (ValueError, ["outside"], lambda t: t.as_strided((5,), (2**62,))),
        (IndexError, ["axis 3"], lambda t: t.transpose(0, 3)),
        (IndexError, ["axis 1", "size 3"], lambda t: t.narrow(1, 2, 2)),
        (IndexError, ["index 3", "axis 1"], lambda t: t[0, 3]),
        (IndexError, ["4 axes"], lambda t: t[0, 0, 0, 0]),
        (IndexError, ["float32"], lambda t: t[[0.5]]),
        (IndexError, ["mask"], lambda t: t[np.ones(3, bool)]),
        (IndexError, ["broadcast"], lambda t: t[[0, 1], [0, 1, 2]]),
        (TypeError, ["float"], lambda t: t.reshape(2.0, 12)),
        (TypeError, ["complex64"], lambda t: t.to("complex64")),
        (ValueError, ["complex"], lambda t: tc.add(t, np.ones(4, complex))),
    ],
)
def test_misuse_names_its_cause(error, facts, misuse):
    with raises(error, *facts):
        misuse(tc.zeros(2, 3, 4))


def test_refused_writes_change_nothing():
    t, a = counting(3, 4, dtype="int32")
    with raises(IndexError, "index 3"):
        t[[0, 3]] = 1
    with raises(ValueError, "one place"):
        t[:1].expand(3, 4).add_(1)
    with raises(ValueError, "division by zero"):
        t //= tc.tensor([2, 2, 2, 0], "int32")
    with raises(ValueError, "float32", "int32"):
        t /= 2
    with raises(ValueError, "2,4"):
        t += tc.ones(2, 4, dtype="int32")
    assert_equal(t, a)


def test_assigning_rows_needs_no_copy_of_the_table():
    t = tc.zeros(1000, 1000)
    tc.reset_peak_memory_stats()
    before = allocated()
    t.T[[5, 7, 5]] = [[1], [2], [3]]
    assert tc.memory_stats()["peak_bytes"] - before < t.nbytes / 10
    assert t.sum(0)[4:8].tolist() == [0, 3000, 0, 2000]


def test_consumers_read_through_a_deferred_copy(rng):
    t, a = counting(2, 3, 5, 8)
    w = rng.integers(-2, 3, (24, 70)).astype("float32")
    y, expected = merged_heads(t), merged_heads(a)
    with tc.profile() as profile:
        results = [y @ w, y * 2, y.sum(-1), y[1, ::-1, 8:].amax(0), y.flip(1).view(2, 5, 3, 8) + 1]
    assert profile.bytes_copied == 0 and y.is_deferred and not tc.shares_memory(y, t)
    arrays = [expected @ w, expected * 2, expected.sum(-1), expected[1, ::-1, 8:].max(0)]
    for result, wanted in zip(
        results, [*arrays, expected[:, ::-1].reshape(2, 5, 3, 8) + 1], strict=True
    ):
        assert_equal(result, wanted)


@pytest.mark.parametrize("shape", [(2, 3, 70, 5), (1, 70, 19, 16), (2, 2, 7, 800)])
def test_a_product_reads_through_both_operands(rng, shape):
    a, b = rng.integers(-2, 3, (2, *shape)).astype("float32")
    q, k = merged_heads(tc.tensor(a)), merged_heads(tc.tensor(b))
    assert_equal(q @ k.mT, merged_heads(a) @ merged_heads(b).swapaxes(1, 2))
    assert_equal(q.argmax(1), merged_heads(a).argmax(1))
    assert q.is_deferred and k.is_deferred


def test_one_copy_serves_every_consumer():
    t, a = counting(2, 3, 5, 8)
    y = merged_heads(t)
    part = y[1]
    with tc.profile() as profile:
        y.cumsum(1), part.numpy(), y.data_ptr()
    assert profile.bytes_copied == a.nbytes
    part[0, 0] = -1
    assert y[1, 0, 0].item() == -1 and t.amin().item() == 0


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.add_(1),
        lambda t: t[0].zero_(),
        lambda t: tc.neg(t, out=t),
        lambda t: t.__setitem__([1], 5),
        lambda t: t.numpy().fill(7),
        lambda t: np.asarray(t).fill(7),
        lambda t: np.from_dlpack(t),
    ],
)
def test_a_write_or_an_export_makes_the_copy_first(change):
    t, a = counting(2, 3, 5, 8)
    y, flipped = merged_heads(t), t.flip(-1)
    assert y.is_deferred and flipped.is_deferred
    change(t)
    assert not y.is_deferred
    assert_equal(y, merged_heads(a))
    assert_equal(flipped, a[..., ::-1])


def test_memory_that_others_can_write_is_copied_at_once():
    t, a = counting(2, 3, 5, 8)
    assert not merged_heads(tc.asarray(a)).is_deferred
    assert merged_heads(tc.asarray(a, frozen=True)).is_deferred
    exported = t.numpy()
    assert not merged_heads(t).is_deferred
    del exported
    assert merged_heads(t).is_deferred


def test_another_thread_may_write_the_source_while_its_copy_is_read():
    for _ in range(20):
        t = tc.ones(512, 512)
        y, sums = t.T.reshape(-1), []
        reader = threading.Thread(
            target=lambda y=y, sums=sums: sums.extend(y.sum().item() for _ in range(5))
        )
        reader.start()
        t.zero_()
        reader.join()
        assert sums == [512 * 512] * 5


@pytest.mark.parametrize("source", [lambda x: x, lambda x: x.T, lambda x: x[1:, 1:]])
@pytest.mark.parametrize("shape", [(-1,), (-1, 3), (2, -1, 1), (-1, 16)])
def test_align_pads_rows(source, shape):
    t, a = counting(*(13, 17) if source(np.zeros((2, 2))).size == 1 else (12, 16))
    y = tc.reshape(source(t), shape, align=True)
    assert_equal(y, source(a).reshape(shape))
    rows = y.numpy().reshape(-1, y.shape[-1]) if y.ndim < 3 else y.numpy()[1]
    assert all(row.ctypes.data % 64 == 0 for row in rows) and y.data_ptr() % 64 == 0


def test_what_is_aligned_stays_a_view():
    t, _ = counting(4, 32)
    assert tc.shares_memory(t.reshape(8, 16, align=True), t)


@pytest.mark.parametrize("shape", [(600, 1000), (601, 1009), (3, 200_000), (200_003, 3)])
def test_reuse_memory_copies_in_place(shape):
    t, a = counting(*shape)
    address, t = t.data_ptr(), t.T
    tc.reset_peak_memory_stats()
    before = allocated()
    y = tc.reshape(t, (-1,), reuse_memory=True)
    assert tc.memory_stats()["peak_bytes"] - before <= a.nbytes / 8 and y.data_ptr() == address
    assert_equal(y, a.T.ravel())
    for use in (lambda: t.shape, lambda: t + 1, lambda: tc.sum(t), t.numpy):
        with raises(ValueError, "given up"):
            use()


@pytest.mark.parametrize("hold", [lambda t: t[:], lambda t: t.numpy(), lambda t: t.flip(0).flip(0)])
def test_reuse_memory_spares_what_others_hold(hold):
    t, a = counting(6, 10)
    held, t = hold(t), t.T
    with raises(ValueError, "reshaped"):
        t.reshape(7, reuse_memory=True)
    assert_equal(t.reshape(-1, reuse_memory=True), a.T.ravel())
    np.testing.assert_array_equal(held, a)


def test_the_plan_cache_counts_and_is_bounded():
    t, a = counting(8, 9)
    try:
        tc.set_reshape_cache(enabled=False)
        assert_equal(t.T.contiguous(), a.T)
        assert tc.cache_info().size == 0
        tc.set_reshape_cache(enabled=True, max_size=3)
        before = tc.cache_info()
        for rows in (2, 2, 2, 3, 4, 5, 2):
            t[:rows].T.contiguous()
        after = tc.cache_info()
        assert (after.hits - before.hits, after.misses - before.misses, after.size) == (2, 5, 3)
    finally:
        tc.set_reshape_cache()


@pytest.mark.native
def test_the_pool_keeps_freed_memory_until_it_is_emptied():
    gc.collect()
    tc.empty_cache()
    before, t = allocated(), tc.empty(1 << 20)
    assert allocated() - before == t.nbytes
    del t
    assert allocated() == before and tc.memory_stats()["cached_bytes"] == 4 << 20
    tc.empty_cache()
    assert tc.memory_stats()["cached_bytes"] == 0


def test_asarray_shares_and_keeps_the_owner_alive():
    a = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    owner, t = weakref.ref(a), tc.asarray(a)
    t[0, 0] = -1
    assert a[0, 0] == -1 and np.shares_memory(np.asarray(t), a) and np.shares_memory(t.numpy(), a)
    assert not tc.shares_memory(tc.tensor(a), a)
    del a
    assert owner() is not None
    del t
    assert owner() is None


def test_buffers():
    numbers = array.array("i", [1, 2, 3])
    tc.asarray(numbers).mul_(2)
    assert numbers.tolist() == [2, 4, 6]
    assert tc.asarray(b"ab").readonly and bytes(tc.asarray(b"abc")[::-1]) == b"cba"
    view = memoryview(counting(2, 3)[0].T)
    assert (view.format, view.strides, view.tolist()) == ("f", (4, 12), [[0, 3], [1, 4], [2, 5]])


def test_read_only_memory_stays_so():
    a = np.arange(4.0)
    a.flags.writeable = False
    t = tc.asarray(a)
    for write in (t.zero_, lambda: t.__setitem__(0, 1), lambda: tc.neg(t, out=a)):
        with raises(ValueError, "read-only"):
            write()
    for exported in (t.numpy(), np.asarray(t), np.from_dlpack(t), tc.ones(1).expand(3).numpy()):
        assert not exported.flags.writeable


def test_an_array_that_had_to_be_copied_takes_no_writes():
    a = np.arange(4, dtype=">i4")
    assert tc.asarray(a).tolist() == [0, 1, 2, 3] and tc.tensor(a).add_(1).sum().item() == 10
    with raises(ValueError, "read-only"):
        tc.neg(a, out=a)


def test_dlpack_copies_negative_strides():
    t, a = counting(3, 4)
    assert np.shares_memory(np.from_dlpack(t.T), t)
    backwards = np.from_dlpack(t[::-1])
    assert not np.shares_memory(backwards, t) and np.array_equal(backwards, a[::-1])
    with raises(BufferError, "negative strides"):
        t[::-1].__dlpack__(copy=False)


def test_pickle_and_copy():
    t, a = counting(3, 4, dtype="int16")
    for twin in (pickle.loads(pickle.dumps(t.T)), copy.deepcopy(t.T)):
        assert_equal(twin, a.T)
        assert not tc.shares_memory(twin, t)


def negation():
    return load(parse("(float[2,5,24] x) => (float[2,5,24] y) { y = Neg(x) }"))


def test_a_model_takes_deferred_and_pending_tensors():
    t, a = counting(2, 3, 5, 8)
    with tc.stream(tc.Stream()):
        pending = merged_heads(t + 0)
    for x in (merged_heads(t), pending):
        np.testing.assert_array_equal(negation().run({"x": x})["y"], -merged_heads(a))


def test_exchange_with_pytorch():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16, torch.bool, torch.int64):
        p = torch.ones(3, 4, dtype=dtype).T
        t = tc.asarray(p)
        t[0, 1] = 0
        back = torch.from_dlpack(t)
        assert (back.data_ptr(), back.stride(), back.dtype) == (p.data_ptr(), p.stride(), dtype)
        assert not p[0, 1] and tc.zeros(1).to(dtype).dtype == t.dtype
    assert torch.from_dlpack(tc.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert negation().run({"x": torch.ones(2, 5, 24)})["y"].max() == -1


def test_asarray_refuses_what_requires_grad():
    class Parameter(np.ndarray):
        requires_grad = True

    weights = np.ones(3, np.float32).view(Parameter)
    with pytest.raises(ValueError, match="requires grad"):
        tc.asarray(weights)
    assert tc.tensor(weights).tolist() == [1, 1, 1]
