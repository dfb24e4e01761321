"""A column's pretrained encoder as a part of a table's ONNX graph."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx
import torch
from onnx import TensorProto, compose, helper
from torch import Tensor, nn

from gmooar.core.onnx_capture import Capture, NoGraphError
from gmooar.errors import InputError
from gmooar.tabular.encoders.column_encoder import ColumnEncoder
from gmooar.tabular.encoders.networks import TextEncoder, copy_with_weights

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph

_TEXTS = (["A first text, to trace the encoder on.", "Short."], [""], ["It is checked. " * 100, "On more.", "Rows."])
_MOST_BYTES = 2**31 - 2**26  # protobuf holds 2 GiB


class EncoderPart(NamedTuple):
    """An encoder that was added to a graph.

    Attributes:
        input: The graph input that takes its tokens or pixels.
        embeddings: The name of its output.
        metadata: What a user needs to prepare the input.
    """

    input: onnx.ValueInfoProto
    embeddings: str
    metadata: dict[str, Any]


class _Alone(nn.Module):
    """A wrapper that passes its positional inputs to an encoder."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, *prepared: Tensor) -> Tensor:
        return self.encoder(*prepared)


def _capture_encoder(encoder: ColumnEncoder, tuning: Mapping[str, Tensor], opset: int) -> onnx.ModelProto:
    """Convert an encoder to ONNX, and check the result on example inputs of several shapes."""
    network, side = copy_with_weights(encoder.network, tuning), encoder.used.size
    if isinstance(network, TextEncoder):
        examples = [network.tokenize(texts) for texts in _TEXTS]
    else:
        generator = torch.Generator().manual_seed(0)
        examples = [
            torch.randint(256, (rows, side, side, 4), generator=generator, dtype=torch.uint8) for rows in (2, 1)
        ]
    checks = [({"prepared": example}, {"embeddings": network(example)}) for example in examples]
    capture = Capture(_Alone(network).eval(), checks, {"embeddings": "embeddings"}, opset, is_isolated=True)
    try:
        return capture.export_verified_graph(shapes_may_be_fixed=False, tracing_first=True).graph
    except NoGraphError as fault:
        raise InputError("export", f"torch cannot write {encoder.used.model} as ONNX ({fault})") from None


def add_encoder(graph: "Graph", column: str, encoder: ColumnEncoder, tuning: Mapping[str, Tensor]) -> EncoderPart:
    """Add a column's encoder to a graph.

    Args:
        graph: The graph to add to.
        column: The column's name, which the new graph input takes.
        encoder: The pretrained encoder.
        tuning: Fine-tuned weights that replace the pretrained ones, by name.

    Raises:
        InputError: If the encoder cannot be converted, or the file would be too large.
    """
    bytes_so_far = sum(constant.ByteSize() for constant in graph.constants)
    if bytes_so_far + sum(weight.nbytes for weight in encoder.network.parameters()) > _MOST_BYTES:
        raise InputError("export", "its encoders take more than the 2 GiB that one ONNX file holds")
    prefix = f" encoder {len(graph.nodes)} "
    part = compose.add_prefix_graph(_capture_encoder(encoder, tuning, graph.opset).graph, prefix, inplace=True)
    graph.add("Identity", column, output=f"{prefix}prepared")
    graph.nodes += part.node
    graph.constants += part.initializer
    metadata: dict[str, Any] = {"encoder": encoder.used.model, "revision": encoder.used.revision}
    if isinstance(encoder.network, TextEncoder):
        tokens = helper.make_tensor_value_info(column, TensorProto.INT64, ["N", f"tokens of {column}"])
        metadata |= {"tokenizer": encoder.network.tokenizer.to_str(), "prompt": encoder.network.prompt}
        return EncoderPart(tokens, f"{prefix}embeddings", metadata)
    side = encoder.used.size
    pixels = helper.make_tensor_value_info(column, TensorProto.UINT8, ["N", side, side, 4])
    return EncoderPart(pixels, f"{prefix}embeddings", metadata | {"size": [side, side]})
