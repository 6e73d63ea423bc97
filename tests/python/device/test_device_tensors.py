"""Device tensors: transfers, deferred copies, streams, memory and DLPack."""

import pickle

import numpy as np
import pytest
import tilecast as tc
from gpu import assert_same, down, kernels_of, needs_hardware, up
from helpers import DTYPES, raises, sample


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_round_trip_keeps_values_and_axis_order(dtype, rng):
    x = sample(rng, dtype, 3, 4, 5).transpose(2, 0, 1)
    tensor = up(x)
    assert (tensor.device, tensor.stride()) == ("cuda", tc.asarray(x).stride())
    assert tensor.to("cuda") is tensor
    assert_same(tensor, x)
    assert_same(up(x[::-1, :, ::2]), x[::-1, :, ::2])


def test_a_reshape_is_deferred_and_crosses_the_bus_once():
    x = np.arange(24 * 30, dtype="float32").reshape(24, 30)
    tensor = up(x)
    kernels, y = kernels_of(lambda: tc.reshape(tensor.T, (-1, 8)))
    assert (kernels, y.is_deferred, y.device) == ([], True, "cuda")
    kernels, total = kernels_of(lambda: y + y)
    assert [name for name, _ in kernels] == ["elementwise"]
    kernels, host = kernels_of(y.cpu)
    assert [name for name, _ in kernels] == ["copy", "download"]
    np.testing.assert_array_equal(host, x.T.reshape(-1, 8))
    assert_same(total, 2 * x.T.reshape(-1, 8))


def test_a_write_makes_the_deferred_copy_first():
    tensor = up(np.arange(6).reshape(2, 3))
    flat = tensor.T.reshape(-1)
    tensor += 1
    assert flat.tolist() == [0, 3, 1, 4, 2, 5]
    assert tensor[1, 2].item() == 6


def test_the_cpu_never_reads_the_devices_memory():
    tensor = tc.ones(2, 3, device="cuda")
    for read in (tensor.numpy, lambda: np.asarray(tensor)):
        with raises(ValueError, "cpu()"):
            read()
    with raises(ValueError, "on the CPU", "to("):
        tensor + tc.ones(3)
    with raises(ValueError, "on the CPU"):
        tc.add(tensor, 1, out=tc.empty(2, 3))
    assert "device='cuda'" in repr(tensor)
    assert_same(pickle.loads(pickle.dumps(tensor)), np.ones((2, 3), "float32"))
    assert tc.zeros(2, 3).copy_(tensor).sum().item() == 6
    assert tensor.copy_(tc.arange(3)).sum().item() == 6
    assert tc.nonzero(tensor[0]).tolist() == [[1], [2]]


def test_a_missing_kernel_is_named():
    with raises(NotImplementedError, "CUDA back end lacks", "sort"):
        tc.argsort(tc.ones(4, device="cuda"))


def test_memory_returns_to_the_pool_and_running_out_is_an_error():
    before = tc.memory_stats("cuda")["allocated_bytes"]
    block = tc.empty(1 << 20, device="cuda")
    assert tc.memory_stats("cuda")["allocated_bytes"] >= before + block.nbytes
    del block
    with raises(MemoryError, "GPU"):
        tc.empty(1 << 40, device="cuda")
    tc.empty_cache()
    assert tc.memory_stats("cuda")["allocated_bytes"] <= before


def test_streams_and_events():
    stream, begin, end = tc.Stream("cuda"), tc.Event(), tc.Event()
    with tc.stream(stream):
        begin.record()
        y = tc.ones(100, device="cuda") * 3
        assert (tc.ones(2) + 1).tolist() == [2, 2]
        end.record()
    tc.default_stream().wait_event(end)
    assert begin.elapsed_time(end) > 0
    assert end.query()
    assert stream.query()
    assert stream.device == "cuda"
    with tc.stream(tc.Stream()):
        assert (y + 1).sum().item() == 400


def slow_twos():
    """A matrix of twos that takes the current stream some milliseconds."""
    x = tc.full((4096, 4096), 1 / 4096, device="cuda")
    return x @ x @ x * 8192


@needs_hardware
@pytest.mark.large
def test_streams_wait_for_each_other_where_they_share_storage():
    first, second = tc.Stream("cuda"), tc.Stream("cuda")
    for _ in range(3):
        with tc.stream(first):
            y = slow_twos()
        with tc.stream(second):
            total = (slow_twos() + y).sum()
        with tc.stream(first):
            y.zero_()
            del y
            tc.full((4096, 4096), 9.0, device="cuda")
        assert total.item() == 4 * 4096**2


@needs_hardware
@pytest.mark.large
@pytest.mark.parametrize("own_streams", [False, True])
def test_dlpack_shares_memory_and_hands_over_streams(own_streams):
    torch = pytest.importorskip("torch")
    theirs = torch.cuda.Stream() if own_streams else torch.cuda.default_stream()
    with tc.stream(tc.Stream("cuda") if own_streams else None), torch.cuda.stream(theirs):
        for _ in range(3):
            ours = slow_twos()
            shared = torch.from_dlpack(ours.T)
            assert (shared.data_ptr(), shared.stride()) == (ours.data_ptr(), (1, 4096))
            made = shared @ shared @ shared
            back = tc.asarray(made)
            assert (back.device, back.data_ptr()) == ("cuda", made.data_ptr())
            assert (down(back) == 8 * 4096**2).all()
