"""Tracing is slow, so each graph is traced once, and each version only puts its weights in."""

import io
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from tidefeed.core.codec import Array
from tidefeed.core.errors import DamagedError
from tidefeed.models.learner import Traceable
from tidefeed.serving.bundle import Bundle, Graph

_TABLE_FROM = 200_000  # weights
_OPSET = 18


def _tensors(graph: Traceable) -> tuple[torch.Tensor, ...]:
    return tuple(torch.tensor(np.ascontiguousarray(array)) for array in graph.inputs.values())


def _trace(graph: Traceable) -> onnx.ModelProto:
    traced = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            graph.module,
            _tensors(graph),
            traced,  # type: ignore[arg-type]
            input_names=list(graph.inputs),
            dynamic_axes={
                name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in graph.varying.items()
            },
            opset_version=_OPSET,
            dynamo=False,
            # Weights are found again by name, so none may be renamed, or merged with one that is equal now.
            do_constant_folding=False,
            export_params=False,
            keep_initializers_as_inputs=True,
        )
    return onnx.load_from_string(traced.getvalue())


class Exporter:
    def __init__(self) -> None:
        self._traced: dict[str, onnx.ModelProto] = {}

    def export(self, graphs: dict[str, Traceable], facts: dict[str, Any]) -> Bundle:
        bundle = Bundle({}, {}, facts)
        for name, graph in graphs.items():
            weights = {key: tensor.numpy() for key, tensor in graph.module.state_dict().items()}
            if not all(np.isfinite(array).all() for array in weights.values()):
                raise DamagedError(f"the {name} graph has weights that are not finite")
            if name not in self._traced:
                self._traced[name] = _trace(graph)
            model, tables = self._fill(self._traced[name], weights, bundle)
            with torch.no_grad():
                expected = graph.module(*_tensors(graph)).numpy()
            bundle.graphs[name] = Graph(model.SerializeToString(), tables, graph.inputs, expected)
        return bundle

    @staticmethod
    def _fill(
        traced: onnx.ModelProto, weights: dict[str, Array], bundle: Bundle
    ) -> tuple[onnx.ModelProto, dict[str, str]]:
        """The traced graph takes every weight as an input. Small ones become constants, which run faster."""
        model, tables = onnx.ModelProto(), {}
        model.CopyFrom(traced)
        for each in list(model.graph.input):
            if (array := weights.get(each.name)) is None:
                continue
            if array.size < _TABLE_FROM:
                model.graph.input.remove(each)
                model.graph.initializer.append(numpy_helper.from_array(array, each.name))
                continue
            same = [name for name, table in bundle.tables.items() if np.array_equal(table, array)]
            tables[each.name] = same[0] if same else str(len(bundle.tables))
            bundle.tables.setdefault(tables[each.name], array.copy())
        return model, tables
