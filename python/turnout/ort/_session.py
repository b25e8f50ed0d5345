"""A loaded model, with the methods of ONNX Runtime's."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import turnout as tn
from turnout import _core
from turnout.ort import _options
from turnout.ort._binding import IOBinding, OrtValue
from turnout.ort._edges import Edges
from turnout.ort._interface import Interface, ModelMetadata, NodeArg
from turnout.ort._options import RunOptions, SessionOptions
from turnout.ort._protobuf import Message
from turnout.ort._schema import Model


class InferenceSession:
    """`model` is the `tn.Model` behind it."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: _options.Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self._provider, own = _options.chosen_provider(providers, provider_options)
        self._device = own["device"]
        source = self._read(path_or_bytes)
        self.model = tn.load(source, **own, **_options.load_options(self._options))
        self._names = [each.name for each in self._interface.outputs]
        self._sequences = {
            each.name for each in self._interface.outputs if "seq(tensor" in each.type
        }

    def _read(self, source: str | bytes | os.PathLike[str]) -> str | bytes | os.PathLike[str]:
        """Gives what to load. The bytes that it reads are freed before Turnout reads its own."""
        model = Message(source if isinstance(source, bytes) else Path(source).read_bytes())
        self._interface = Interface(model)
        self._edges = Edges(model.message(Model.graph))
        return bytes(model) if self._edges.has_changed else source

    def get_inputs(self) -> list[NodeArg]:
        return list(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._interface.initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._interface.header, self.model.metadata)

    def get_providers(self) -> list[str]:
        return list(dict.fromkeys([self._provider, _options.CPU]))

    def get_session_options(self) -> SessionOptions:
        return self._options

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives writable arrays, for the named outputs or for all."""
        names = self._known(output_names)
        if self._sequences and (refused := self._sequences.intersection(names)):
            raise ValueError(
                f"the output '{min(refused)}' is a sequence; turnout.onnx_backend gives those"
            )
        arrays = _core._run_for_numpy(self.model, self._inputs(input_feed), names)
        self._edges.decode(names, arrays)
        return arrays

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self._of_numbers(self._known(output_names))
        results = self.model.run(self._inputs(input_feed), names)
        return [OrtValue(results[name]) for name in names]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, binding: IOBinding, run_options: RunOptions | None = None) -> None:
        names = self._of_numbers(self._known(list(binding.places)))
        place = self._device if self._device in binding.places.values() else None
        binding.take(self.model.run(self._inputs(binding.inputs), names, device=place))

    def _known(self, names: Sequence[str] | None) -> Sequence[str]:
        for name in names or ():
            if name not in self._names:
                raise ValueError(f"the model has no output '{name}', only {', '.join(self._names)}")
        return names or self._names

    def _of_numbers(self, names: Sequence[str]) -> Sequence[str]:
        for each in self._interface.outputs:
            is_numbers = each.type.startswith("tensor(") and each.type != "tensor(string)"
            if each.name in names and not is_numbers:
                raise ValueError(f"the output '{each.name}' is a {each.type}, which only run gives")
        return names

    def _inputs(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        # Rebuilding a plain feed would take a fifth of a small model's time.
        if type(feed) is dict and not self._edges.takes_strings:
            for value in feed.values():
                if type(value) is not np.ndarray:
                    break
            else:
                return feed
        return {
            name: value.tensor if isinstance(value, OrtValue) else self._edges.encoded(name, value)
            for name, value in feed.items()
        }
