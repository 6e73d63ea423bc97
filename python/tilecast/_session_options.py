"""ONNX Runtime's options and providers, and the arguments of `load` that they stand for."""

import warnings
from collections.abc import Mapping, Sequence
from enum import IntEnum
from fnmatch import fnmatchcase
from os import PathLike
from typing import Any, NoReturn

from tilecast import _core

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

# These tune ONNX Runtime's own threads, memory and searches, and no result depends on them.
_IDLE_ENTRIES = (
    "session.int??_op.allow_spinning",
    "session.force_spinning_stop",
    "session.dynamic_block_base",
    "session.disable_prepacking",
    "session.use_env_allocators",
    "session.use_device_allocator_for_initializers",
    "memory.enable_memory_arena_shrinkage",
)
_IDLE_PROVIDER_OPTIONS = (
    "arena_extend_strategy",
    "cudnn_conv_algo_search",
    "cudnn_conv_use_max_workspace",
    "do_copy_in_default_stream",
    "enable_cuda_graph",
)


class GraphOptimizationLevel(IntEnum):
    """All but the first mean every rewrite that tilecast has."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """In either, small independent steps run side by side."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


def _refuse(what: str, instead: str = "") -> NoReturn:
    raise NotImplementedError(f"tilecast does not support {what}{instead and '; ' + instead}")


class _Options:
    """Like ONNX Runtime's, these have no attributes but their own, so that a typo is an error."""

    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"tilecast's {type(self).__name__} has no option {name!r}")
        super().__setattr__(name, value)

    def _add_entry(self, key: str, value: str) -> None:
        if not any(fnmatchcase(key, pattern) for pattern in _IDLE_ENTRIES):
            _refuse(f"the configuration entry {key!r}")
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        return self._entries[key]


class SessionOptions(_Options):
    """The options of an InferenceSession. The first two count, and the last two are refused."""

    intra_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads = 0
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    use_deterministic_compute = False
    use_per_session_threads = True
    profile_file_prefix = "onnxruntime_profile_"
    enable_profiling = False
    optimized_model_filepath = ""

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> NoReturn:
        _refuse("overriding a dynamic axis", "each shape is planned on arrival")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        _refuse("replacing an initializer", "list it as an input, and give it to run")

    def register_custom_ops_library(self, path: str | PathLike[str]) -> NoReturn:
        _refuse("ONNX Runtime's custom operators", "see tilecast.load's plugins")


class RunOptions(_Options):
    """Setting `terminate`, from any thread, stops the runs that have these options."""

    only_execute_path_to_fetches = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._entry

    def __init__(self) -> None:
        super().__init__()
        self._terminate = False
        self._runs: set[Any] = set()

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        for run in self._runs.copy() if value else ():
            run.cancel()

    def _govern(self, run: Any) -> None:
        self._runs.add(run)
        run.add_done_callback(self._runs.discard)
        if self._terminate:
            run.cancel()


def get_available_providers() -> list[str]:
    """ONNX Runtime's names for the devices that this build can use here, the fastest first."""
    return [CUDA, CPU] if _core.is_available("cuda") else [CPU]


def get_device() -> str:
    """'GPU' if there is one to use, and otherwise 'CPU'."""
    return "GPU" if _core.is_available("cuda") else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Does nothing, since tilecast keeps no log."""


def chosen_provider(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> tuple[str, dict[str, str]]:
    """The first that is available, with its options. As in ONNX Runtime, the CPU ends each list."""
    if isinstance(providers, str):
        raise TypeError(f"providers must be a list, as in [{CPU!r}]")
    pairs = [(p, {}) if isinstance(p, str) else p for p in providers or ()]
    if options:
        if len(options) != len(pairs) or any(given for _, given in pairs):
            raise ValueError("provider_options must have one entry for each name in providers")
        pairs = [(name, given) for (name, _), given in zip(pairs, options, strict=True)]
    for name, given in pairs:
        if name == CPU or name in get_available_providers():
            return name, {key: str(value) for key, value in given.items()}
        message = f"tilecast has no {name} here, only {', '.join(get_available_providers())}"
        warnings.warn(message, stacklevel=4)
    return CPU, {}


def load_options(
    options: SessionOptions, provider: str, provider_options: Mapping[str, str]
) -> dict[str, Any]:
    """The arguments of `load`. Whatever would be ignored at a cost is refused."""
    if options.enable_profiling:
        _refuse("enable_profiling", "use tilecast.profile")
    if options.optimized_model_filepath:
        _refuse("optimized_model_filepath", "use session.model.save")
    level = GraphOptimizationLevel(options.graph_optimization_level)
    arguments = {
        "threads": options.intra_op_num_threads or None,
        "optimize": level != GraphOptimizationLevel.ORT_DISABLE_ALL,
        "device": "cuda" if provider == CUDA else "cpu",
    }
    for key, value in provider_options.items():
        if provider == CUDA and key == "use_tf32" and value.lower() in ("0", "1", "false", "true"):
            arguments["precision"] = "fast" if value.lower() in ("1", "true") else "exact"
        elif key not in _IDLE_PROVIDER_OPTIONS and (key, value) != ("device_id", "0"):
            _refuse(f"{key}={value} for {provider}")
    return arguments
