"""A table's model at one preference as an ONNX graph, from raw cells to predictions, in standard operators alone."""

import functools
import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner
from gmooar.core.mlp import Mlp
from gmooar.errors import InputError
from gmooar.io.cells import MISSING_CATEGORY, SPACES, WHOLE_NUMBER, WORD_SPACES
from gmooar.io.matching import shortest_spelling
from gmooar.tabular.encoders.column_encoder import shared_encoder
from gmooar.tabular.export.example_script import export_example
from gmooar.tabular.export.onnx_encoder import add_encoder
from gmooar.tabular.export.onnx_shift import shifted_logit
from gmooar.tabular.postprocessing.shifted import FixedShift
from gmooar.tabular.preprocessing.encoding import CategoryInput, NumberInput
from gmooar.tabular.preprocessing.table_encoder import TableEncoder
from gmooar.tabular.problem import TabularProblem

_BYTES_A_PATTERN = 2_000  # RE2 has a fixed budget of memory for each, and logs an error whenever it runs out


class Graph:
    opset = 20  # the first with RegexFullMatch

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Inputs that are not names become constants. Returns the output's name."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        # No column's or objective's name starts with a space, so these cannot collide with one.
        output = output or f" {operator} {len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value.detach() if isinstance(value, Tensor) else value)
        return self.exact(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))

    def exact(self, array: np.ndarray) -> str:
        """Add a constant that keeps its type, and return its name."""
        self.constants.append(numpy_helper.from_array(array, f" constant {len(self.constants)}"))
        return self.constants[-1].name


def export(problem: TabularProblem, network: Conditioner, preference: Sequence[float]) -> bytes:
    solution = network.frozen(vector := torch.tensor(preference, dtype=torch.float64))
    mlp = solution.classifier.mlp if isinstance(solution, FixedShift) else solution
    assert isinstance(mlp, Mlp)
    kinds = problem.fitted.encoding.kinds
    if clashes := [task.name for task in problem.tasks if task.name in kinds]:
        raise InputError("export", f"objective {clashes[0]!r} has an input column's name: train it under another")

    graph = Graph()
    first, *others = (layer for layer in mlp.modules() if isinstance(layer, nn.Linear))
    numbers = [_cell(graph, number) for number in problem.fitted.encoding.numbers]
    codes = [_code(graph, category) for category in problem.fitted.encoding.categories]
    encoders = {
        name: add_encoder(graph, name, shared_encoder(used), *problem.embedder.tunings(name, vector))
        for name, used in problem.encoders.items()
    }
    embeddings = [part.embeddings for part in encoders.values()]
    features = _first_layer(graph, problem, mlp, first, numbers, codes, embeddings)
    for layer in others:
        features = graph.add("Gemm", _activation(graph, mlp.activation, features), layer.weight, layer.bias, transB=1)
    if isinstance(solution, FixedShift):
        features = shifted_logit(graph, solution, features, numbers, codes)

    cell_types = {name: TensorProto.STRING if kind == "category" else TensorProto.FLOAT for name, kind in kinds.items()}
    doubles = [number.name for number in problem.fitted.encoding.numbers if number.knots]
    cell_types |= dict.fromkeys(doubles, TensorProto.DOUBLE)
    inputs = [
        encoders[name].input if name in encoders else helper.make_tensor_value_info(name, cell_type, ["N"])
        for name, cell_type in cell_types.items()
    ]
    outputs = [
        helper.make_tensor_value_info(task.name, TensorProto.FLOAT, ["N", *task.export(graph, features)])
        for task in problem.tasks
    ]
    opsets = [helper.make_opsetid("", graph.opset)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "gmooar", inputs, outputs, graph.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="gmooar",
    )
    metadata: dict[str, Any] = {"preference": list(preference), "kinds": kinds, "example": export_example(kinds)}
    metadata |= {f"{name}.dtype": "float64" for name in doubles}
    metadata |= {f"{name}.{key}": value for name, part in encoders.items() for key, value in part.metadata.items()}
    metadata |= {f"{task.name}.{key}": value for task in problem.tasks for key, value in task.metadata.items()}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model.SerializeToString()


def _activation(graph: Graph, activation: nn.Module, features: str) -> str:
    if isinstance(activation, nn.SiLU):
        return graph.add("Mul", features, graph.add("Sigmoid", features))
    assert isinstance(activation, nn.ReLU)
    return graph.add("Relu", features)


def _first_layer(
    graph: Graph,
    problem: TabularProblem,
    mlp: Mlp,
    layer: nn.Linear,
    numbers: Sequence[str],
    codes: Sequence[str],
    embeddings: Sequence[str],
) -> str:
    """A category picks its row of the weights, where training multiplies by a one-hot vector."""
    encoder, encoding = mlp.encoder, problem.fitted.encoding
    assert isinstance(encoder, TableEncoder)
    weight, bias = layer.weight.detach(), layer.bias.detach()
    for_pieces, for_flags, for_one_hot, for_embeddings = weight.T.split(
        [len(encoder.sources), len(encoder.flagged), encoder.one_hot_width, len(encoder.centres)]
    )
    if len(encoder.means):
        for_one_hot = for_one_hot / encoder.deviations[:, None]
        bias = bias - encoder.means @ for_one_hot
    for_categories = for_one_hot.split([len(category.keys) for category in encoding.categories])
    terms = []
    if encoding.numbers:
        cells = graph.add("Concat", *(graph.add("Unsqueeze", cell, [1]) for cell in numbers), axis=1)
        missing = graph.add("IsNaN", cells)
        if len(for_pieces):
            filled = graph.add("Gather", graph.add("Where", missing, encoder.fills, cells), encoder.sources, axis=1)
            pieces = graph.add("Div", graph.add("Sub", filled, encoder.starts), encoder.widths)
            low, high = map(float, encoder.bounds)
            centred = graph.add("Sub", graph.add("Clip", pieces, low, high), (low + high) / 2)
            terms.append(graph.add("MatMul", centred, for_pieces))
        flags = weight.new_zeros(len(encoding.numbers), len(bias)).index_copy(0, encoder.flagged, for_flags)
        terms.append(graph.add("MatMul", graph.add("Cast", missing, to=TensorProto.FLOAT), flags))
    for code, rows in zip(codes, for_categories, strict=True):
        terms.append(graph.add("Gather", torch.cat([0 * rows[:1], rows]), code))
    if embeddings:
        centred = graph.add("Sub", graph.add("Concat", *embeddings, axis=1), encoder.centres)
        terms.append(graph.add("MatMul", centred, encoder.scales[:, None] * for_embeddings))
    return graph.add("Add", graph.add("Sum", *terms), bias)


def _cell(graph: Graph, number: NumberInput) -> str:
    """Mirror `NumberInput.cells`: a value's place among the knots is the sum of its way through each stretch."""
    if not number.knots:
        return number.name
    knots, zero, one = np.array(number.knots), graph.exact(np.zeros(())), graph.exact(np.ones(()))
    past = graph.add("Sub", graph.add("Unsqueeze", number.name, [1]), graph.exact(knots[:-1]))
    ways = graph.add("Clip", graph.add("Div", past, graph.exact(np.diff(knots))), zero, one)
    place = graph.add("Cast", graph.add("ReduceSum", ways, [1], keepdims=0), to=TensorProto.FLOAT)
    return graph.add("Where", graph.add("IsNaN", number.name), np.nan, place)


def _code(graph: Graph, category: CategoryInput) -> str:
    """A cell's code, bit by bit: ten patterns tell a thousand categories apart, whatever their spaces and case."""
    matcher = category.matcher()
    # The pattern of a number's every spelling takes the place of its key's. No other key has that number.
    spellings = {place: {shortest: _number_pattern(shortest)} for shortest, place in matcher.number_places.items()}
    for key, place in matcher.places.items():
        if matcher.number_places.get(shortest_spelling(key) or "") != place:
            spellings.setdefault(place, {})[key] = _key_pattern(key)
    spaces, code = f"[{_literal(SPACES)}]*", None
    for bit in range(len(category.keys).bit_length()):
        own = {
            key: pattern for place, each in spellings.items() if place + 1 >> bit & 1 for key, pattern in each.items()
        }
        patterns = [f"(?i){spaces}(?:{'|'.join(own[key] for key in part)}){spaces}" for part in _in_parts(own)]
        parts = [graph.add("RegexFullMatch", category.name, pattern=pattern) for pattern in patterns]
        matches = functools.reduce(lambda either, other: graph.add("Or", either, other), parts)
        value = graph.add("Mul", graph.add("Cast", matches, to=TensorProto.INT64), 1 << bit)
        code = value if code is None else graph.add("Add", code, value)
    assert code is not None
    return code


def _in_parts(keys: Iterable[str]) -> Iterator[list[str]]:
    """Sorted, since keys that start alike share the pattern's states."""
    part: list[str] = []
    size = 0
    for key in sorted(keys):
        if part and size + len(key.encode()) > _BYTES_A_PATTERN:
            yield part
            part, size = [], 0
        part.append(key)
        size += len(key.encode())
    yield part


def _literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def _key_pattern(key: str) -> str:
    """Match the cells that have this `category_key`."""
    spellings = sorted({key, unicodedata.normalize("NFD", key)} if key else MISSING_CATEGORY)
    words = "|".join(map(_literal, spellings)).replace(_literal(" "), f"[{_literal(WORD_SPACES)}]")
    return words + r"(?:\.0+)?" if WHOLE_NUMBER.fullmatch(key) else words


def _number_pattern(shortest: str) -> str:
    """Match the cells that have this `shortest_spelling`."""
    return f"0*{_literal(shortest)}" + ("0*" if "." in shortest else r"(?:\.0+)?")
