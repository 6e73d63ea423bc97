"""Random layouts and subscripts, and the comparison of a tensor with an array."""

import math

import numpy as np
import tilecast as tc


def assert_equal(tensor, array, label=""):
    """Compares through a clone, so that looking neither exports the tensor nor makes its copy."""
    assert isinstance(tensor, tc.Tensor), label
    np.testing.assert_array_equal(tensor.clone().numpy(), array, label, strict=True)


def counting(*shape, dtype="float32"):
    """A tensor in memory of its own, and an array with the same distinct values."""
    array = np.arange(math.prod(shape)).astype(dtype).reshape(shape)
    return tc.tensor(array), array


def random_shape(rng, sizes=(1, 2, 2, 3, 4, 4, 6), ranks=(0, 5)):
    return tuple(int(rng.choice(sizes)) for _ in range(rng.integers(*ranks)))


def regrouped(rng, size):
    """A random shape of `size` elements."""
    if size == 0:
        return tuple(int(n) for n in rng.permutation([0, 2, 1]))
    shape = []
    for _ in range(rng.integers(0, 4)):
        shape.append(int(rng.choice([d for d in range(1, size + 1) if size % d == 0])))
        size //= shape[-1]
    return (*shape, size)


def random_slice(rng, size):
    def bound():
        return None if rng.random() < 0.6 else int(rng.integers(-size - 1, size + 2))

    return slice(bound(), bound(), int(rng.choice([1, 1, 1, -1, 2, -2, 3])))


def random_subscript(rng, shape, arrays=False):
    """Integers, slices, None and an ellipsis; with `arrays`, integer arrays and masks too."""
    entries, axis, length = [], 0, int(rng.integers(1, 4))
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.integers(8 if arrays else 5)
        if kind == 0:
            entries.append(None)
            continue
        if kind == 1 and size > 0:
            entries.append(int(rng.integers(-size, size)))
        elif kind == 2 and not any(entry is ... for entry in entries):
            entries.append(...)
            skipped = int(rng.integers(0, len(shape) - axis + 1))
            entries.extend(random_slice(rng, n) for n in shape[axis + skipped :])
            break
        elif kind in (5, 6) and size > 0:
            entries.append(rng.integers(-size, size, (2, 1) if kind == 5 else length))
        elif kind == 7 and math.prod(part := shape[axis : axis + rng.integers(1, 3)]) >= length:
            mask = rng.permutation(math.prod(part)).reshape(part) < length
            entries.append(mask)
            axis += mask.ndim - 1
        else:
            entries.append(random_slice(rng, size))
        axis += 1
    return tuple(entries)


def as_view(array, subscript):
    """`array[subscript]`, but an array of no axes where NumPy would give a scalar."""
    result = array[subscript]
    return result if isinstance(result, np.ndarray) else array[(*subscript, ...)]
