"""Score rows with an ONNX model. Each of its inputs is matched to the data by name or shape, or by `inputs`."""

import os
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError, suggestion
from monitor.core.levels import as_numbers
from monitor.core.rows import Rows
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.base import BatchScorer, flat_features

_CLASSES = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")
_LEVELS = ("cats_strings", "keys_strings", "classes_strings")
_SEQUENCE_PARTS = {"sequence": "values", "mask": "mask", "lengths": "lengths"}
_TABLE = "numeric"
_TYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "int32": np.int32, "bool": bool}


def _listed(node: Any, attributes: tuple[str, ...]) -> list[Any]:
    held = [attribute for attribute in node.attribute if attribute.name in attributes]
    return [value for attribute in held for value in (*(text.decode() for text in attribute.strings), *attribute.ints)]


def classes_of(graph: Any) -> list[Any] | None:
    """The classes in the order of the scores' columns. The last node to name them speaks for the whole model."""
    from onnx.numpy_helper import to_array

    constants = {tensor.name: tensor for tensor in graph.initializer}
    winners = {node.output[0] for node in graph.node if node.op_type == "ArgMax"}
    for node in reversed(graph.node):
        if classes := _listed(node, _CLASSES):
            return classes
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants and node.input[1] in winners:
            return list(to_array(constants[node.input[0]]).ravel().tolist())
    return None


def levels_of(graph: Any, name: str) -> list[str]:
    """The words known to the first encoders that an input reaches."""
    reached, levels = {name}, list[str]()
    for node in graph.node:
        if reached.intersection(node.input):
            if known := _listed(node, _LEVELS):
                levels += known
            elif not any(attribute.name.startswith(("cats_", "keys_", "classlabels_")) for attribute in node.attribute):
                reached.update(node.output)
    return levels


class OnnxScorer(BatchScorer):
    def __init__(
        self,
        scoring: ScoringSettings,
        inputs: InputSettings,
        outputs: Outputs,
        content: bytes,
        signature: Sequence[str] = (),
    ) -> None:
        """`signature` names the columns that MLflow stacks for a graph with one input."""
        super().__init__(scoring, inputs, outputs)
        self._content = content
        wanted = self._session.get_inputs()
        self._signature = list(signature) if len(wanted) == 1 else []
        for name in set(scoring.inputs) - {node.name for node in wanted}:
            raise InputError(f"{self.name} has no input '{name}'. Its inputs are {', '.join(n.name for n in wanted)}.")
        self._sources = {node.name: self._source_of(node) for node in wanted}
        offered = {node.name: node.type for node in self._session.get_outputs()}
        numbers = [name for name, kind in offered.items() if "float" in kind or "double" in kind]
        likely = [name for name in numbers if "prob" in name.lower()] or numbers
        if scoring.output not in offered and (scoring.output or len(likely) != 1):
            raise InputError(f'{self.name} has the outputs {", ".join(offered)}. Name the score\'s: output = "...".')
        self._output = scoring.output or likely[0]
        self._batch_size = next((n.shape[0] for n in wanted if n.shape and isinstance(n.shape[0], int)), None)
        self.categorical = [name for name in inputs.categorical if name in [*self._sources.values(), *self._signature]]
        self.unnamed = inputs.numeric if _TABLE in self._sources.values() and not self._signature else ()
        graph = self._graph()
        self.classes = classes_of(graph)
        known = {self._sources[node.name]: levels_of(graph, node.name) for node in wanted if "string" in node.type}
        self.levels = {name: levels for name, levels in known.items() if levels}

    def _graph(self) -> Any:
        try:
            import onnx
        except ImportError:
            raise InputError(f"{self.name} needs the onnx package: install driftrounds with its onnx extra.") from None
        return onnx.load_model_from_string(self._content).graph

    def __getstate__(self) -> dict[str, Any]:
        """A session cannot be sent to an executor; its bytes can."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @cached_property
    def _session(self) -> Any:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import onnxruntime
        except ImportError:
            raise InputError(f"{self.name} needs ONNX Runtime: install driftrounds with its onnx extra.") from None
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its messages may quote an input.
        try:
            return onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"{self.name} cannot be loaded as ONNX ({type(error).__name__}).") from None

    def _source_of(self, node: Any) -> str:
        scoring, inputs, name = self.scoring, self.inputs, node.name.lower()
        known = [*inputs.features, *inputs.embedding_columns, *_SEQUENCE_PARTS, _TABLE]
        if (source := scoring.inputs.get(node.name, node.name)) in known:
            return str(source)
        if node.name not in scoring.inputs:
            if "string" in node.type and len(inputs.text) == 1:
                return inputs.text[0]
            if len(node.shape) == 3:
                return "mask" if "mask" in name else "sequence"
            if "len" in name and len(node.shape) == 1:
                return "lengths"
            if len(node.shape) == 2 and ("float" in node.type or "double" in node.type):
                return _TABLE
        raise InputError(
            f"Nothing matches the input '{node.name}' of {self.name}.{suggestion(source, known)} Set inputs = "
            f'{{ {node.name} = "..." }} to a feature, or to one of {", ".join([_TABLE, *_SEQUENCE_PARTS])}.'
        )

    def _table(self, columns: dict[str, Any], width: Any) -> Any:
        """The signature's columns, or the numeric ones and, if the input is that wide, summaries and embeddings."""
        if absent := [name for name in self._signature if name not in columns]:
            raise InputError(f"{self.name} takes the column '{absent[0]}'. List it under numeric or categorical.")
        if self._signature:
            signed = [columns[name] for name in self._signature]
            return np.stack([as_numbers(x) if isinstance(x, pd.Categorical) else x for x in signed], axis=1)
        inputs = self.inputs
        choices = [
            [*inputs.numbers, *inputs.embedding_columns],
            inputs.numbers,
            [*inputs.numeric, *inputs.embedding_columns],
            inputs.numeric,
        ]
        fitting = [names for names in choices if names and (len(names) == width or not isinstance(width, int))]
        if not fitting:
            raise InputError(
                f"{self.name} takes {width} numbers a case, and the numeric features are {len(choices[0])}."
            )
        return np.stack([columns[name] for name in fitting[0]], axis=1)

    def run(self, rows: Rows) -> Any:
        columns, sequences, feed = (
            rows.features | flat_features(self.inputs, rows),
            cache(lambda: self.sequences(rows, self.name)),
            {},
        )
        for node in self._session.get_inputs():
            source, kind = self._sources[node.name], node.type.removeprefix("tensor(").removesuffix(")")
            if source in columns:
                values = columns[source]
                coded = isinstance(values, pd.Categorical) and kind != "string"
                values = as_numbers(values) if coded else np.asarray(values)
            elif source == _TABLE:
                values = self._table(columns, node.shape[1])
            else:
                values = getattr(sequences(), _SEQUENCE_PARTS[source])
            values = (
                np.where(pd.isna(values), "", values) if kind == "string" else values.astype(float).astype(_TYPES[kind])
            )
            feed[node.name] = values[:, None] if values.ndim < len(node.shape) else values
        size = self._batch_size or len(rows)
        # A fixed batch is filled up with copies of the last row.
        batches = (np.arange(start, start + size).clip(max=len(rows) - 1) for start in range(0, len(rows), size))
        outputs = [self._run({name: values[batch] for name, values in feed.items()}) for batch in batches]
        return np.concatenate(outputs)[: len(rows)]

    def _run(self, feed: dict[str, Any]) -> Any:
        (output,) = self._session.run([self._output], feed)
        if isinstance(output, list):  # One table of probabilities a case, sorted by class.
            return [[case[name] for name in self.classes or case] for case in output]
        return np.atleast_1d(output)
