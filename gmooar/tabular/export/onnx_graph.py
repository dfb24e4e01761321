"""A table's model as an ONNX graph, from raw cells to predictions, in standard operators alone."""

import functools
import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from gmooar.conditioners.film import Film
from gmooar.core.conditioner import Conditioner
from gmooar.core.mlp import Mlp
from gmooar.errors import InputError
from gmooar.io.cells import MISSING_CATEGORY, SPACES, WHOLE_NUMBER, WORD_SPACES
from gmooar.io.matching import strip_outer_zeros
from gmooar.schema.results import Summary
from gmooar.tabular.encoders.column_encoder import get_shared_encoder
from gmooar.tabular.export.example_script import make_example_script
from gmooar.tabular.export.onnx_encoder import EncoderPart, add_encoder
from gmooar.tabular.export.onnx_shift import Inputs, Preference, add_table_outputs
from gmooar.tabular.export.onnx_slider import PREFERENCE, add_film_conditions, add_preference, check_slider
from gmooar.tabular.monotone import MonotoneMlp
from gmooar.tabular.postprocessing.multipliers import Multipliers
from gmooar.tabular.preprocessing.encoding import CategoryInput, NumberInput
from gmooar.tabular.preprocessing.table_encoder import TableEncoder
from gmooar.tabular.problem import TabularProblem

_CHECKED_POINTS = 10
_BYTES_PER_PATTERN = 2_000  # RE2 has a fixed budget of memory for each, and logs an error whenever it runs out


class Graph:
    """An ONNX graph under construction.

    Attributes:
        opset: The version of the operator set.
        nodes: The nodes so far, in order.
        constants: The initializers so far.
    """

    opset = 20  # the first with RegexFullMatch

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output.

        Args:
            operator: The ONNX operator.
            *inputs: Names of earlier values. Anything else becomes a float32 or int64 constant.
            output: The output's name, if it matters.
            **attributes: The operator's attributes.
        """
        names = [value if isinstance(value, str) else self._add_cast_constant(value) for value in inputs]
        # No column's or objective's name starts with a space, so these cannot collide with one.
        output = output or f" {operator} {len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _add_cast_constant(self, value: Any) -> str:
        array = np.asarray(value.detach() if isinstance(value, Tensor) else value)
        return self.add_constant(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))

    def add_constant(self, array: np.ndarray) -> str:
        """Add an `array` as a constant that keeps its dtype, and return its name."""
        self.constants.append(numpy_helper.from_array(array, f" constant {len(self.constants)}"))
        return self.constants[-1].name

    def declare(self, name: str, shape: Sequence[int | str], holds: type[float | str] = float) -> onnx.ValueInfoProto:
        """Describe an input or output by its `name` and `shape`, and by whether it `holds` float32s or strings."""
        return helper.make_tensor_value_info(name, TensorProto.STRING if holds is str else TensorProto.FLOAT, shape)


def export(problem: TabularProblem, network: Conditioner, preference: Sequence[float]) -> bytes:
    """Return one solution as the bytes of an ONNX file.

    Args:
        problem: The table's encoding and tasks.
        network: The conditioned network.
        preference: One weight for each objective, summing to 1.

    Raises:
        InputError: If a task has an input column's name, or an encoder cannot be exported.
    """
    return _write_graph(problem, network, preference, {"preference": list(preference)})


def export_slider(problem: TabularProblem, network: Conditioner, summary: Summary) -> bytes:
    """Return the whole front as the bytes of an ONNX file, with one more input, `preference`, of shape (objectives,).

    Args:
        problem: The table's encoding and tasks.
        network: The conditioned network.
        summary: Its stored points. They go into the metadata, and the graph is checked at some and at every corner.

    Raises:
        InputError: As `export` does, or if the model has no such form, or the graph fails its check.
    """
    if problem.fitted.spec.fine_tune or not isinstance(network, Film | Multipliers):
        cause = "only a model of GMOOAR's whose encoders were not fine-tuned can take the preference as an input"
        raise InputError("slider", f"{cause}: export one preference at a time")
    if PREFERENCE in (*problem.fitted.encoding.kinds, *(task.name for task in problem.tasks)):
        raise InputError("slider", f"a column or a task is named {PREFERENCE!r} itself: train it under another name")
    curve = summary.curve
    points = [point.model_dump(include={"preference", "objectives", "metrics"}) for point in curve]
    content = _write_graph(
        problem, network, None, {"objectives": summary.description.objective_names, "points": points}
    )
    indices = np.linspace(0, len(curve) - 1, _CHECKED_POINTS if curve else 0).round().astype(int)
    preferences = [*(curve[index].preference for index in indices), *np.eye(problem.objectives).tolist()]
    checked = _write_graph(problem, network, None, {}, takes_embeddings=True) if problem.encoders else content
    check_slider(checked, problem, network, preferences)
    return content


def _write_graph(
    problem: TabularProblem,
    network: Conditioner,
    preference: Sequence[float] | None,
    about: Mapping[str, Any],
    takes_embeddings: bool = False,
) -> bytes:
    """Write the graph of one `preference` or, with None, the one that takes it as an input.

    `about` goes into the metadata. With `takes_embeddings`, the encoders are left out.
    """
    kinds = problem.fitted.encoding.kinds

    graph = Graph()
    numbers = [_add_number(graph, number) for number in problem.fitted.encoding.numbers]
    codes = [_add_category_code(graph, category) for category in problem.fitted.encoding.categories]

    @functools.cache  # fine-tuned encoders are added once for the decision's knot, and once for the probabilities'
    def add_encoders(knot: int) -> dict[str, EncoderPart]:
        return {
            name: EncoderPart(graph.declare(name, ["N", used.width]), name, {})
            if takes_embeddings
            else add_encoder(graph, name, get_shared_encoder(used), problem.embedder.compute_tuned_weights(name, knot))
            for name, used in problem.encoders.items()
        }

    encoders = add_encoders(0 if preference is None else problem.embedder.find_knot(_to_vector(preference)))
    embeddings = [part.embeddings for part in encoders.values()]

    def add_mlp(mlp: Mlp) -> str:
        return _add_mlp(graph, problem, mlp, numbers, codes, embeddings)

    def add_solution(weights: Preference) -> str:
        if isinstance(weights, str):
            assert isinstance(network, Film) and isinstance(network.base_model, Mlp)
            conditions = add_film_conditions(graph, network, weights, problem.objectives)
            return _add_mlp(graph, problem, network.base_model, numbers, codes, embeddings, conditions)
        vector = _to_vector(weights)
        solution, parts = network.frozen(vector), add_encoders(problem.embedder.find_knot(vector))
        assert isinstance(solution, Mlp)
        return _add_mlp(graph, problem, solution, numbers, codes, [part.embeddings for part in parts.values()])

    position = add_preference(graph) if preference is None else preference
    features = add_table_outputs(graph, problem, network, position, Inputs(numbers, codes, add_mlp, add_solution))

    cell_types = {name: TensorProto.STRING if kind == "category" else TensorProto.FLOAT for name, kind in kinds.items()}
    doubles = [number.name for number in problem.fitted.encoding.numbers if number.knots]
    cell_types |= dict.fromkeys(doubles, TensorProto.DOUBLE)
    inputs = [
        encoders[name].input if name in encoders else helper.make_tensor_value_info(name, cell_type, ["N"])
        for name, cell_type in cell_types.items()
    ]
    if preference is None:
        inputs.append(graph.declare(PREFERENCE, [problem.objectives]))
    outputs = [graph.declare(task.name, ["N", *task.export(graph, features)]) for task in problem.tasks]
    outputs += [output for task in problem.tasks for output in task.export_details(graph, features)]
    _require_distinct_names(inputs, outputs)
    if problem.fitted.spec.score_columns:
        _blank_unscored_rows(graph, problem.fitted.spec.score_columns, outputs)
    opsets = [helper.make_opsetid("", graph.opset)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "gmooar", inputs, outputs, graph.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="gmooar",
    )
    example = make_example_script(kinds, problem.objectives if preference is None else None)
    metadata: dict[str, Any] = {**about, "kinds": kinds, "example": example}
    metadata |= {f"{name}.dtype": "float64" for name in doubles}
    metadata |= {f"{name}.{key}": value for name, part in encoders.items() for key, value in part.metadata.items()}
    metadata |= {f"{task.name}.{key}": value for task in problem.tasks for key, value in task.metadata.items()}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model.SerializeToString()


def _to_vector(preference: Sequence[float]) -> Tensor:
    return torch.tensor(preference, dtype=torch.float64)


def _blank_unscored_rows(graph: Graph, score_columns: Sequence[str], outputs: Sequence[onnx.ValueInfoProto]) -> None:
    """Make the `outputs` NaN, or "" for a label, in the rows that lack a score.

    It is done last, since ArgMax turns a NaN into a class, and a runtime's Softmax or Relu may turn it into a number.
    """
    blanks = [graph.add("IsNaN", name) for name in score_columns]
    unscored = functools.reduce(lambda either, other: graph.add("Or", either, other), blanks)
    for output in outputs:
        (node,) = (node for node in graph.nodes if output.name in node.output)
        node.output[0] = f" unmasked {output.name}"
        tensor = output.type.tensor_type
        blank = graph.add_constant(np.array([""], object)) if tensor.elem_type == TensorProto.STRING else np.nan
        rows = graph.add("Unsqueeze", unscored, [1]) if len(tensor.shape.dim) > 1 else unscored
        graph.add("Where", rows, blank, node.output[0], output=output.name)


def _require_distinct_names(inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> None:
    taken = {each.name for each in inputs}
    for output in outputs:
        if output.name in taken:
            cause = f"the output {output.name!r} has an input column's name, or another output's"
            raise InputError("export", f"{cause}: train its objective under another name")
        taken.add(output.name)


def _add_activation(graph: Graph, activation: nn.Module, features: str) -> str:
    if isinstance(activation, nn.SiLU):
        return graph.add("Mul", features, graph.add("Sigmoid", features))
    assert isinstance(activation, nn.ReLU)
    return graph.add("Relu", features)


def _add_mlp(
    graph: Graph,
    problem: TabularProblem,
    mlp: Mlp,
    numbers: Sequence[str],
    codes: Sequence[str],
    embeddings: Sequence[str],
    conditions: Mapping[str, tuple[str, str]] | None = None,
) -> str:
    """Add an MLP with its table encoder, and return the name of its outputs.

    `conditions` names the scale and the shift of each hidden layer that FiLM changes at run time.
    """
    first, *others = (layer for layer in mlp.modules() if isinstance(layer, nn.Linear))
    weight = mlp.hide_monotone(first.weight) if isinstance(mlp, MonotoneMlp) else first.weight
    features = _add_first_layer(graph, problem, mlp, weight, first.bias, numbers, codes, embeddings)
    for hidden, layer in zip(mlp.layers(), others, strict=True):
        if conditions and hidden.name in conditions:
            scale, shift = conditions[hidden.name]
            features = graph.add("Add", graph.add("Mul", features, scale), shift)
        activated = _add_activation(graph, mlp.activation, features)
        features = graph.add("Gemm", activated, layer.weight, layer.bias, transB=1)
    if not isinstance(mlp, MonotoneMlp):
        return features
    by_feature = mlp.compute_monotone_term(torch.eye(len(mlp.signs), dtype=weight.dtype)).T
    term = _add_first_layer(graph, problem, mlp, by_feature, 0 * mlp.head.bias, numbers, codes, embeddings)
    return graph.add("Add", features, term)


def _add_first_layer(
    graph: Graph,
    problem: TabularProblem,
    mlp: Mlp,
    weight: Tensor,
    bias: Tensor,
    numbers: Sequence[str],
    codes: Sequence[str],
    embeddings: Sequence[str],
) -> str:
    """Add the table encoder and the first linear layer as one sum, and return the name of the result.

    A category's code picks its row of the weights, where training multiplies by a one-hot vector.
    """
    encoder, encoding = mlp.encoder, problem.fitted.encoding
    assert isinstance(encoder, TableEncoder)
    weight, bias = weight.detach(), bias.detach()
    for_pieces, for_flags, for_one_hot, for_embeddings = weight.T.split(
        [len(encoder.sources), len(encoder.flagged), encoder.one_hot_width, len(encoder.centres)]
    )
    if len(encoder.means):
        for_one_hot = for_one_hot / encoder.deviations[:, None]
        bias = bias - encoder.means @ for_one_hot
    featured = [category for category in encoding.categories if category.name not in encoding.group_only]
    for_categories = for_one_hot.split([len(category.keys) for category in featured])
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
    for code, rows in zip(codes[: len(featured)], for_categories, strict=True):
        terms.append(graph.add("Gather", torch.cat([0 * rows[:1], rows]), code))  # code 0, for unknown, adds nothing
    if embeddings:
        centred = graph.add("Sub", graph.add("Concat", *embeddings, axis=1), encoder.centres)
        terms.append(graph.add("MatMul", centred, encoder.scales[:, None] * for_embeddings))
    return graph.add("Add", graph.add("Sum", *terms), bias)


def _add_number(graph: Graph, number: NumberInput) -> str:
    """Mirror `NumberInput.encode`. A value's position among the knots is the sum of its fraction of each interval."""
    if not number.knots:
        return number.name
    knots, zero, one = np.array(number.knots), graph.add_constant(np.zeros(())), graph.add_constant(np.ones(()))
    offsets = graph.add("Sub", graph.add("Unsqueeze", number.name, [1]), graph.add_constant(knots[:-1]))
    fractions = graph.add("Clip", graph.add("Div", offsets, graph.add_constant(np.diff(knots))), zero, one)
    position = graph.add("Cast", graph.add("ReduceSum", fractions, [1], keepdims=0), to=TensorProto.FLOAT)
    return graph.add("Where", graph.add("IsNaN", number.name), np.nan, position)


def _add_category_code(graph: Graph, category: CategoryInput) -> str:
    """Add the nodes that turn a cell into its category's code, whatever its spaces and case. 0 means unknown.

    Each bit of the code has one regular expression, so ten of them tell a thousand categories apart.
    """
    matcher = category.build_matcher()
    # The pattern of a number's every spelling takes the place of its key's. No other key has that number.
    spellings = {
        index: {shortest: _make_number_pattern(shortest)} for shortest, index in matcher.number_indices.items()
    }
    for key, index in matcher.indices.items():
        if matcher.number_indices.get(strip_outer_zeros(key) or "") != index:
            spellings.setdefault(index, {})[key] = _make_key_pattern(key)
    spaces = f"[{_escape(SPACES)}]*"
    code = None
    for bit in range(len(category.keys).bit_length()):
        with_bit: dict[str, str] = {}
        for index, patterns in spellings.items():
            if ((index + 1) >> bit) & 1:
                with_bit |= patterns
        chunk_matches = []
        for keys in _chunk_keys(with_bit):
            alternatives = "|".join(with_bit[key] for key in keys)
            pattern = f"(?i){spaces}(?:{alternatives}){spaces}"
            chunk_matches.append(graph.add("RegexFullMatch", category.name, pattern=pattern))
        matches = functools.reduce(lambda either, other: graph.add("Or", either, other), chunk_matches)
        value = graph.add("Mul", graph.add("Cast", matches, to=TensorProto.INT64), 1 << bit)
        code = value if code is None else graph.add("Add", code, value)
    assert code is not None
    return code


def _chunk_keys(keys: Iterable[str]) -> Iterator[list[str]]:
    """Yield the keys in chunks that each fit one pattern. They are sorted, since common prefixes share states."""
    part: list[str] = []
    size = 0
    for key in sorted(keys):
        if part and size + len(key.encode()) > _BYTES_PER_PATTERN:
            yield part
            part, size = [], 0
        part.append(key)
        size += len(key.encode())
    yield part


def _escape(text: str) -> str:
    """Return an RE2 pattern that matches `text` literally."""
    return "".join(char if char.isascii() and char.isalnum() else f"\\x{{{ord(char):x}}}" for char in text)


def _make_key_pattern(key: str) -> str:
    """Return a pattern for the cells that have this `category_key`."""
    spellings = sorted({key, unicodedata.normalize("NFD", key)} if key else MISSING_CATEGORY)
    words = "|".join(map(_escape, spellings)).replace(_escape(" "), f"[{_escape(WORD_SPACES)}]")
    return words + r"(?:\.0+)?" if WHOLE_NUMBER.fullmatch(key) else words


def _make_number_pattern(shortest: str) -> str:
    """Return a pattern for the cells that have this `strip_outer_zeros`."""
    return f"0*{_escape(shortest)}" + ("0*" if "." in shortest else r"(?:\.0+)?")
