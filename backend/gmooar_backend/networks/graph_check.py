"""Refuses an ONNX file that could reach beyond itself: to other files, or to operators outside the ONNX standard."""

from collections.abc import Collection, Iterator
from typing import Any

import onnx
import onnx.inliner

_STANDARD_DOMAINS = {"": "", "ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml"}


class RefusedError(Exception):
    """The file may not be run. The message says why."""


def _walk(root: Any) -> Iterator[Any]:
    """Yield a protobuf message and every message inside it.

    It follows the format's own description, so no place for a tensor or a node is missed, in any version of ONNX.
    """
    pending = [root]
    while pending:
        message = pending.pop()
        yield message
        for field in message.DESCRIPTOR.fields:
            if field.message_type is None:
                continue
            value = getattr(message, field.name)
            is_repeated = not hasattr(value, "DESCRIPTOR")
            if is_repeated:
                pending.extend(value)
            elif message.HasField(field.name):
                pending.append(value)


def _is_standard(node: onnx.NodeProto) -> bool:
    """Return whether the standard defines an operator. ONNX Runtime adds some of its own in the standard's domain."""
    return node.domain in _STANDARD_DOMAINS and onnx.defs.has(node.op_type, _STANDARD_DOMAINS[node.domain])


def _check_parts(model: onnx.ModelProto, functions: Collection[tuple[str, str]]) -> None:
    """Refuse outside data, and any operator that is neither standard nor one of `functions`, by domain and name."""
    for part in _walk(model):
        if isinstance(part, onnx.TensorProto):
            if part.external_data or part.data_location != onnx.TensorProto.DEFAULT:
                raise RefusedError(f"its tensor {part.name[:100]!r} refers to data outside the file")
        elif isinstance(part, onnx.NodeProto) and not (_is_standard(part) or (part.domain, part.op_type) in functions):
            name = f"{part.domain}.{part.op_type}".removeprefix(".")
            raise RefusedError(f"it uses the custom operator {name[:100]!r}, and only standard ONNX is run")


def check_graph(content: bytes) -> bytes:
    """Check an ONNX file, and return the very graph that was checked.

    Args:
        content: The file.

    Returns:
        The file without fields that this version of ONNX does not know, and with its own functions written out in
        place. A function that had the name of one of the runtime's own operators would otherwise give way to that.

    Raises:
        RefusedError: If it is no ONNX file, or refers anywhere to outside data or to a custom operator.
    """
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except Exception:  # protobuf's error has another class in each of its implementations
        raise RefusedError("it is not an ONNX file") from None
    if not model.graph.output:
        raise RefusedError("it is not an ONNX file")
    model.DiscardUnknownFields()
    _check_parts(model, {(function.domain, function.name) for function in model.functions})
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
        del model.functions[:]
        _check_parts(model, ())
    return model.SerializeToString()
