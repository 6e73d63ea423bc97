"""DFT and STFT against NumPy's, at lengths that reach each algorithm."""

import numpy as np
import pytest
from helpers import Graph, check, noise_source
from numpy.lib.stride_tricks import sliding_window_view

noise = noise_source(41)
TOLERANCES = {"float32": (0, 2e-6), "float64": (0, 1e-14)}


def parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("length", [1, 2, 20, 64, 65, 400, 509, 521, 1042, 8192])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_transforms(dtype, length):
    x, g = noise(2, length, 3, 2) / 2 ** np.ceil(np.log2(length) / 2 + 1), Graph()
    z, axis = x @ [1, 1j], np.array(1)
    both, real = g.input(x, dtype, ["n", "t", 3, 2]), g.input(x[..., :1], dtype)
    expected = {
        g.DFT(both, None, axis): parts(np.fft.fft(z, axis=1)),
        g.DFT(both, None, axis, inverse=1): parts(np.fft.ifft(z, axis=1)),
        g.DFT(real, None, axis, onesided=1): parts(np.fft.rfft(z.real, axis=1)),
        g.DFT(real, np.array(length + 3), axis): parts(np.fft.fft(z.real, length + 3, 1)),
        g.DFT(both, np.array(length), axis, inverse=1, onesided=1): (
            np.fft.irfft(z, length, 1)[..., None]
        ),
    }
    check(g, expected, TOLERANCES[dtype])


@pytest.mark.parametrize(("length", "step"), [(20, 5), (400, 160), (16, 23)])
@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(length, step, onesided):
    x, window, g = noise(2, 1003, 1) / 16, noise(length), Graph()
    y = g.STFT(g.input(x, shape=["n", "t", 1]), np.array(step), window, onesided=onesided)
    frames = sliding_window_view(x[..., 0], length, 1)[:, ::step] * window
    check(g, {y: parts((np.fft.rfft if onesided else np.fft.fft)(frames))})
