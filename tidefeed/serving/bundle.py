"""A bundle is one version of a model as ONNX graphs, with the means to check that they run as trained."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from msgspec import Struct

from tidefeed.core.codec import Array, Decoder
from tidefeed.core.errors import DamagedError
from tidefeed.features.compiled import compiled, reads

Feed = dict[str, Array]
CACHED_ITEMS = 1 << 16


class Graph(Struct):
    onnx: bytes
    tables: dict[str, str]  # input name → table name
    probe: Feed  # real inputs, and what torch made of them
    expected: Array


class Bundle(Struct):
    graphs: dict[str, Graph]
    tables: dict[str, Array]  # embeddings are fed as inputs, so graphs share them and load quickly
    facts: dict[str, Any]


decode_bundle = Decoder[Bundle](Bundle)


class Session:
    """One graph, loaded, warmed and checked against torch."""

    def __init__(self, bundle: Bundle, name: str) -> None:
        graph = bundle.graphs[name]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # scale by adding scorers; threads cost more than they save here
        options.enable_mem_pattern = False  # a plan is made for each shape, and shapes hardly repeat
        options.log_severity_level = 4
        self._tables = {key: bundle.tables[table] for key, table in graph.tables.items()}
        try:
            self._session = onnxruntime.InferenceSession(graph.onnx, options, ["CPUExecutionProvider"])
            self._outputs = [output.name for output in self._session.get_outputs()]
            found = self(graph.probe)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise DamagedError(f"the {name} graph does not run: {error}") from None
        if not np.isfinite(found).all():
            raise DamagedError(f"the {name} graph gives values that are not finite")
        if found.shape != graph.expected.shape or not np.allclose(found, graph.expected, 1e-3, 1e-4):
            raise DamagedError(f"the {name} graph does not agree with torch")

    def __call__(self, feed: Feed) -> Array:
        return self._session.run(self._outputs, feed | self._tables)[0]


@compiled(reads(np.int64), reads(np.float32, 2), reads(np.int64))
def _look_up(held: Array, vectors: Array, serials: Array) -> tuple[Array, Array]:
    """The vector in each serial's place, and which of them are another serial's."""
    places = serials & (CACHED_ITEMS - 1)
    return vectors[places], np.flatnonzero(held[places] != serials)


class ItemCache:
    """Results of an item graph, in a fixed table indexed by the catalogue's serial numbers."""

    def __init__(self, width: int, compute: Callable[[Any], Array]) -> None:
        self._compute = compute
        self._serials = np.zeros(CACHED_ITEMS, np.int64)
        self._vectors = np.empty((CACHED_ITEMS, width), np.float32)

    def get(self, serials: Array | None, inputs: Array) -> Array:
        if serials is None:
            return self._compute(inputs)
        vectors, missing = _look_up(self._serials, self._vectors, serials)
        if len(missing):
            vectors[missing] = self.put(serials[missing], inputs[missing])
        return vectors

    def put(self, serials: Array, inputs: Array) -> Array:
        places, vectors = serials & (CACHED_ITEMS - 1), self._compute(inputs)
        self._vectors[places], self._serials[places] = vectors, serials
        return vectors
