"""tilecast: a tensor-operator library and inference engine."""

from importlib import import_module as _import_module
from typing import Any

import numpy as _np

from tilecast import _numpy, _pickling  # noqa: F401
from tilecast._core import *
from tilecast._core import __version__ as __version__
from tilecast._fuse import fuse as fuse
from tilecast._registry import register_op as register_op
from tilecast._registry import unregister_op as unregister_op
from tilecast._runtime import cache_info as cache_info
from tilecast._runtime import stream as stream
from tilecast._session import InferenceSession as InferenceSession
from tilecast._session import NodeArg as NodeArg
from tilecast._session_options import ExecutionMode as ExecutionMode
from tilecast._session_options import GraphOptimizationLevel as GraphOptimizationLevel
from tilecast._session_options import RunOptions as RunOptions
from tilecast._session_options import SessionOptions as SessionOptions
from tilecast._session_options import get_available_providers as get_available_providers
from tilecast._session_options import get_device as get_device
from tilecast._session_options import set_default_logger_severity as set_default_logger_severity
from tilecast._tensor import max as max
from tilecast._tensor import min as min

bool = _np.dtype("bool")
int8 = _np.dtype("int8")
int16 = _np.dtype("int16")
int32 = _np.dtype("int32")
int64 = _np.dtype("int64")
uint8 = _np.dtype("uint8")
uint16 = _np.dtype("uint16")
uint32 = _np.dtype("uint32")
uint64 = _np.dtype("uint64")
float16 = _np.dtype("float16")
float32 = _np.dtype("float32")
float64 = _np.dtype("float64")


def __getattr__(name: str) -> Any:
    # Looking for ml_dtypes is left to those who use bfloat16.
    if name == "bfloat16":
        return _numpy.dtype_named(name)
    # PyTorch and Ray are optional, and take seconds to import.
    if name in ("torch", "ray", "dsl", "testing"):
        return _import_module(f"tilecast.{name}")
    raise AttributeError(f"module 'tilecast' has no attribute {name!r}")
