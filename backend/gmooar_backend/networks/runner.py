"""The program of a network's process. It checks one ONNX file, and then runs it on each message that it is sent.

Its argument is its limit on memory, in bytes. Each request's header has the `seconds` that it may take. The first
request holds the `file`, and its reply lists the `inputs`. Later ones hold the inputs that have changed, and their
replies the outputs. A reply with an `error` holds nothing else, and a null one means that memory ran out. The process
ends when its input closes. A request that `is_ping` gets an empty reply.
"""

import faulthandler
import os
import re
import sys
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from gmooar import limits
from gmooar_backend.networks.graph_check import RefusedError, check_graph
from gmooar_backend.networks.messages import receive_message, send_message

Arrays = dict[str, NDArray[Any]]

_GRACE_SECONDS = 2
_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_TYPES = {
    f"tensor({name})": _NUMPY_NAMES.get(name, name)
    for name in [
        "float",
        "double",
        "float16",
        "bool",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
    ]
}
_INTERNALS = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S*onnxruntime_src\S* .*? was false\. ")
"""The parts of an error of ONNX Runtime that are about its own source code."""
_SIGNS_OF_NO_MEMORY = ("bad_alloc", "bad allocation", "Failed to allocate", "MemoryError")


def _restrict(memory_bytes: int) -> None:
    """Give up the rights to open a file or a socket, to write to one, and to take more memory, where the system can."""
    if sys.platform == "win32":
        return
    import resource

    most = {
        resource.RLIMIT_DATA: memory_bytes,
        resource.RLIMIT_NOFILE: 0,
        resource.RLIMIT_FSIZE: 0,
        resource.RLIMIT_CORE: 0,  # a dump would leave the samples on the disk
    }
    for kind, limit in most.items():
        with suppress(ValueError, OSError):  # macOS has no limit on memory, so the server watches that too
            resource.setrlimit(kind, (limit, limit))


def _open_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.enable_cpu_mem_arena = False  # an arena would keep the memory of the largest request
    options.add_session_config_entry("session.load_model_format", "ONNX")  # never another, which was not checked
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(check_graph(content), options, ["CPUExecutionProvider"])
    session.disable_fallback()
    for entries in (session.get_inputs(), session.get_outputs()):
        if len(entries) > limits.NETWORK_TENSORS:
            raise RefusedError(f"it has over {limits.NETWORK_TENSORS} inputs or outputs, which is the limit")
        for entry in entries:
            if entry.type not in _TYPES:
                raise RefusedError(f"its {entry.name[:100]!r} is a {entry.type}, and only tensors of numbers are run")
    return session


def _describe_inputs(session: onnxruntime.InferenceSession) -> list[dict[str, Any]]:
    """Describe each input by its name, its NumPy type and its shape, in which None stands for any size."""
    return [
        {
            "name": entry.name,
            "dtype": _TYPES[entry.type],
            "shape": [size if isinstance(size, int) else None for size in entry.shape],
        }
        for entry in session.get_inputs()
    ]


def _run(session: onnxruntime.InferenceSession, inputs: Arrays) -> Arrays:
    outputs = [np.asarray(output) for output in session.run(None, inputs)]
    if sum(output.nbytes for output in outputs) > limits.NETWORK_OUTPUT_BYTES:
        raise RefusedError(f"its outputs are larger than {limits.NETWORK_OUTPUT_BYTES // 2**20} MiB, the limit")
    return {entry.name: output for entry, output in zip(session.get_outputs(), outputs, strict=True)}


def _explain(error: Exception) -> str | None:
    """Say what went wrong, or return None if memory ran out."""
    if isinstance(error, RefusedError):
        return str(error)
    if any(sign in repr(error) for sign in _SIGNS_OF_NO_MEMORY):
        return None
    message = _INTERNALS.sub("", " ".join(str(error).split()))
    return f"ONNX Runtime cannot run it: {message[:500]}"


def main(memory_bytes: int) -> None:
    """Answer requests on standard input until it closes, with at most `memory_bytes` of memory."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the replies
    onnxruntime.disable_telemetry_events()
    _restrict(memory_bytes)
    session = None
    inputs: Arrays = {}
    reply: dict[str, Any]
    with suppress(EOFError):
        while True:
            request, arrays = receive_message(requests, limits.FILE_BYTES)
            # The server enforces the limit. This ends a hung process whose server was killed, and needs no GIL.
            faulthandler.dump_traceback_later(request["seconds"] + _GRACE_SECONDS, exit=True)
            try:
                if request["is_ping"]:
                    reply = {}
                elif session is None:
                    session = _open_session(arrays["file"].tobytes())
                    reply, arrays = {"inputs": _describe_inputs(session)}, {}
                else:
                    inputs |= arrays
                    reply, arrays = {}, _run(session, inputs)
            except Exception as error:  # ONNX Runtime's errors have no class in common
                reply, arrays = {"error": _explain(error)}, {}
            faulthandler.cancel_dump_traceback_later()
            send_message(replies, reply, arrays)


if __name__ == "__main__":
    main(int(sys.argv[1]))
