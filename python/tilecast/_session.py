"""InferenceSession: a model behind the everyday calls of ONNX Runtime's."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilecast import _core
from tilecast._session_options import (
    CPU,
    Providers,
    RunOptions,
    SessionOptions,
    chosen_provider,
    load_options,
)

if TYPE_CHECKING:
    from tilecast._futures import RunFuture

Feeds = Mapping[str, ArrayLike]
Arrays = list[NDArray[Any]]

_ONNX_TYPES = {"float32": "float", "float64": "double"}


class NodeArg(NamedTuple):
    """An input or an output. A dynamic axis is its name or None, and a dynamic rank is []."""

    name: str
    type: str
    shape: list[int | str | None]


class SessionMetadata(NamedTuple):
    """A ModelMetadata under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _described(values: Sequence[_core.ValueInfo]) -> list[NodeArg]:
    return [
        NodeArg(x.name, f"tensor({_ONNX_TYPES.get(str(x.dtype), x.dtype)})", list(x.shape or ()))
        for x in values
    ]


class InferenceSession:
    """Takes the calls of onnxruntime.InferenceSession. `model` is the Model behind it."""

    def __init__(
        self,
        path_or_bytes: str | PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._source = path_or_bytes
        self._options = sess_options or SessionOptions()
        self._load(providers, provider_options)

    def _load(
        self,
        providers: Providers | None,
        provider_options: Sequence[Mapping[str, Any]] | None,
    ) -> None:
        provider, options = chosen_provider(providers, provider_options)
        self.model = _core.load(self._source, **load_options(self._options, provider, options))
        self._providers: dict[str, dict[str, str]] = {provider: options}
        self._providers.setdefault(CPU, {})
        self._dtypes = {x.name: x.dtype for x in self.model.inputs + self.model._overridable_inputs}
        self._outputs = [y.name for y in self.model.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
    ) -> Arrays:
        """The named outputs in that order, or with None all in the graph's."""
        names = self._names(output_names)
        if run_options is None:
            outputs = self.model.run(self._arrays(input_feed))
        else:
            future = self._start(input_feed, run_options)
            try:
                outputs = _outcome(future)
            finally:
                future.cancel()  # Ctrl-C ends only the wait.
        return [outputs[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[Arrays, Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once, and then calls `callback(outputs, user_data, error message or "")`."""
        names = self._names(output_names)

        def report(future: Any) -> None:
            try:
                outputs = _outcome(future)
            except Exception as error:  # noqa: BLE001
                callback([], user_data, str(error))
            else:
                callback([outputs[name] for name in names], user_data, "")

        self._start(input_feed, run_options).add_done_callback(report)

    def get_inputs(self) -> list[NodeArg]:
        return _described(self.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _described(self.model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _described(self.model._overridable_inputs)

    def get_modelmeta(self) -> SessionMetadata:
        metadata = self.model.metadata
        shared = {name: getattr(metadata, name) for name in SessionMetadata._fields[:-1]}
        return SessionMetadata(**shared, custom_metadata_map=metadata.properties)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._providers.items()}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model again, for the first of these that is available."""
        self._load(providers, provider_options)

    def disable_fallback(self) -> None:
        """Does nothing, since a run that fails is never repeated on another device."""

    def _names(self, names: Sequence[str] | None) -> Sequence[str]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list, as in [{names!r}], or None")
        for name in names or ():
            if name not in self._outputs:
                raise ValueError(f"there is no output {name!r}, only {self._outputs}")
        return names or self._outputs

    def _arrays(self, feeds: Feeds) -> Feeds:
        """Lists take their input's dtype."""
        return {
            name: np.array(x, self._dtypes.get(name)) if isinstance(x, list) else x
            for name, x in feeds.items()
        }

    def _start(self, feeds: Feeds, options: RunOptions | None) -> "RunFuture":
        stopped = options is not None and options.terminate
        future = self.model.run_async(self._arrays(feeds), timeout=0 if stopped else None)
        if options is not None:
            options._govern(future)
        return future


def _outcome(future: "RunFuture") -> dict[str, NDArray[Any]]:
    from concurrent.futures import CancelledError

    try:
        return future.result()
    except (CancelledError, TimeoutError):
        raise RuntimeError("the run was stopped, since terminate is set") from None
