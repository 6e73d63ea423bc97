"""PyTorch models in tilecast: the back end of torch.compile, `export`, `explain` and `compare`."""

from tilecast.torch._backend import Explanation, backend, explain
from tilecast.torch._compare import Comparison, Drift, compare
from tilecast.torch._export import export
from tilecast.torch._lowering import Unsupported

__all__ = [
    "Comparison",
    "Drift",
    "Explanation",
    "Unsupported",
    "backend",
    "compare",
    "explain",
    "export",
]
