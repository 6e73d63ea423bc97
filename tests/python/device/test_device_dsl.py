"""DSL operators and fused functions run where their inputs lie."""

import dsl_cases
import numpy as np
import pytest
import tilecast as tc
from gpu import assert_near, kernels_of, up
from tilecast import dsl


@pytest.mark.parametrize("case", dsl_cases.CASES, ids=lambda case: case.__name__)
def test_operators_equal_numpy(case, noise):
    inputs, output, formula = case(19, 36)
    op = dsl.build(inputs, output)
    arrays = [noise(*shape) for shape in op.input_shapes()]
    tensors = [
        up(x.astype(placeholder.dtype)) for x, placeholder in zip(arrays, inputs, strict=True)
    ]
    for _ in range(2):
        assert_near(
            op(*tensors),
            formula(*arrays),
            (4e-3, 4e-3) if output.dtype == "float16" else (1e-4, 1e-4),
        )


def test_a_fused_function_is_one_kernel(rng):
    pictures = rng.integers(0, 256, (2, 20, 30, 3), "uint8")
    mean = np.float32([120, 115, 100]).reshape(3, 1, 1)
    on_gpu, shift = up(pictures), up(mean)
    normalise = tc.fuse(lambda x: (x.permute(0, 3, 1, 2).float() - shift) / 64)
    kernels, y = kernels_of(lambda: normalise(on_gpu))
    assert [name for name, algorithm in kernels if algorithm == "generated"] == ["elementwise"]
    assert_near(y, (pictures.transpose(0, 3, 1, 2) - mean) / 64)
