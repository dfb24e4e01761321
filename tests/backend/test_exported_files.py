"""What the server refuses in an ONNX file, and what becomes of a network that hangs, grows or dies."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto, helper

from gmooar_backend.networks import pool as pool_module
from gmooar_backend.networks.graph_check import RefusedError, check_graph
from gmooar_backend.networks.pool import BusyError, ProcessPool
from gmooar_backend.networks.process import Allowance, NetworkError, NetworkProcess
from tests.support.networks import describe_value, make_constant, make_growing, make_looping, make_onnx, make_scaling
from tests.support.server import alive, until

ALLOWANCE = Allowance(seconds=30, memory_bytes=2**29)
COPY = helper.make_node("Identity", ["x"], ["y"])
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all these limits")


def feed(total):
    return {"x": np.array([[total, 0]], np.float32), "preference": np.array([0.25, 0.75], np.float32)}


def outside(name="y"):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


def sparse():
    return helper.make_sparse_tensor(outside(), helper.make_tensor("at", TensorProto.INT64, [2], [0, 1]), [4])


def branch(node):
    graph = helper.make_graph([node], "branch", [], [describe_value("y", None)])
    return helper.make_node("If", ["yes"], ["y"], then_branch=graph, else_branch=graph)


def function(node, domain="own", name="Part", **more):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_function(domain, name, ["x"], ["y"], [node], opsets, **more)


CALL = helper.make_node("Part", ["x"], ["y"], domain="own")
PLACES = {
    "the graph": lambda node: make_onnx([node]),
    "a branch": lambda node: make_onnx([branch(node)]),
    "a branch in a branch": lambda node: make_onnx([branch(branch(node))]),
    "a function": lambda node: make_onnx([CALL], functions=[function(node)], domains=["own"]),
    "a branch in an unused function": lambda node: make_onnx([COPY], functions=[function(branch(node))]),
    "a function's default attribute": lambda node: make_onnx(
        [COPY], functions=[function(COPY, attribute_protos=branch(node).attribute[:1])]
    ),
    "a list of graphs": lambda node: make_onnx(
        [helper.make_node("Identity", ["x"], ["y"], more=[branch(node).attribute[0].g])]
    ),
}
FAULTS = {
    "outside tensor": (helper.make_node("Constant", [], ["y"], value=outside()), "data outside"),
    "outside sparse tensor": (helper.make_node("Constant", [], ["y"], sparse_value=sparse()), "data outside"),
    "list of tensors": (helper.make_node("Identity", ["x"], ["y"], more=[outside()]), "data outside"),
    "own domain": (helper.make_node("Mine", ["x"], ["y"], domain="my.ops"), "custom operator 'my.ops.Mine'"),
    "runtime's domain": (helper.make_node("Gelu", ["x"], ["y"], domain="com.microsoft"), "custom operator"),
    "runtime's in the standard's": (helper.make_node("MemcpyToHost", ["x"], ["y"]), "custom operator"),
}


@pytest.mark.parametrize("place", PLACES)
def test_outside_data_and_custom_operators_are_refused_wherever_they_are(place):
    check_graph(PLACES[place](COPY))
    for node, message in FAULTS.values():
        with pytest.raises(RefusedError, match=message):
            check_graph(PLACES[place](node))


def test_outside_weights_and_other_files_are_refused():
    for content in (make_onnx([COPY], initializer=[outside()]), make_onnx([COPY], sparse_initializer=[sparse()])):
        with pytest.raises(RefusedError, match="data outside"):
            check_graph(content)
    for content in (b"", b"not a graph", make_scaling()[:40]):
        with pytest.raises(RefusedError, match="not an ONNX file"):
            check_graph(content)


def test_a_function_cannot_stand_in_for_the_runtimes_own_operator():
    call = helper.make_node("Gelu", ["x"], ["y"], domain="com.microsoft")
    content = make_onnx([call], functions=[function(COPY, "com.microsoft", "Gelu")], domains=["com.microsoft"])
    checked = onnx.load_from_string(check_graph(content))
    assert ([node.op_type for node in checked.graph.node], len(checked.functions)) == (["Identity"], 0)


def runners():
    children = alive(psutil.Process().children())
    return [child for child in children if "gmooar_backend.networks.runner" in child.cmdline()]


@pytest.fixture
def make_pool():
    pools = []

    def make(size=2, allowance=ALLOWANCE):
        pools.append(ProcessPool(size, allowance))
        return pools[-1]

    yield make
    for pool in pools:
        pool.discard(lambda _: True)
    assert runners() == []


def run(pool, make_file, total=1):
    with pool.borrow(make_file.__name__, make_file) as process:
        return process.run(feed(total))["y"]


def test_a_hung_or_dead_network_is_replaced_and_holds_up_no_other(make_pool, monkeypatch):
    monkeypatch.setattr(pool_module, "_WAIT_SECONDS", 0.05)
    pool = make_pool(allowance=Allowance(seconds=2, memory_bytes=2**29))
    assert run(pool, make_scaling).tolist() == [[0.25, 0]]
    (other,) = runners()
    with ThreadPoolExecutor(1) as thread:
        with pool.borrow("make_looping", make_looping) as process:
            hung = thread.submit(process.run, feed(1e15))
            with pytest.raises(BusyError):
                run(pool, make_looping)
            assert run(pool, make_scaling).tolist() == [[0.25, 0]]
            with pytest.raises(NetworkError, match="takes over 2 s"):
                hung.result()
        assert runners() == [other]
    assert run(pool, make_looping, 3).tolist() == [[3, 0]]

    other.kill()
    assert run(pool, make_scaling).tolist() == [[0.25, 0]]


@ON_LINUX
@pytest.mark.compatibility
def test_a_network_has_limited_memory_no_files_and_no_secrets(make_pool, monkeypatch):
    monkeypatch.setenv("GMOOAR_TOKEN", "secret")
    pool = make_pool()
    with pytest.raises(NetworkError, match="over 512 MiB of memory"):
        run(pool, make_growing, 2**28)
    with pytest.raises(NetworkError, match="larger than 64 MiB"):
        run(pool, make_growing, 2**24 + 2)
    assert run(pool, make_growing, 3).tolist() == [0, 0, 0]
    (child,) = runners()
    assert child.rlimit(psutil.RLIMIT_NOFILE) == (0, 0) and "GMOOAR_TOKEN" not in child.environ()
    assert not any("torch" in part.path for part in child.memory_maps())


@pytest.mark.long
def test_the_idlest_process_makes_room_and_a_stopped_one_is_killed(make_pool):
    pool = make_pool(size=1, allowance=Allowance(seconds=2, memory_bytes=2**29))
    run(pool, make_looping)
    run(pool, make_scaling)
    (child,) = runners()
    with pool.borrow("make_scaling", make_scaling) as process:
        child.send_signal(signal.SIGSTOP)  # so that even the request cannot be written
        with pytest.raises(NetworkError, match="takes over"):
            process.run(feed(1) | {"x": np.zeros((2**20, 2), np.float32)})


@pytest.mark.long
def test_a_hung_network_ends_although_its_server_was_killed(tmp_path):
    (tmp_path / "loop.onnx").write_bytes(make_looping())
    script = """if True:
        import numpy as np
        from gmooar_backend.networks.process import Allowance, NetworkProcess
        process = NetworkProcess(open("loop.onnx", "rb").read(), Allowance(3, 2**29))
        print(flush=True)
        process.run({"x": np.full((1, 2), 1e15, "f"), "preference": np.ones(2, "f")})
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        (child,) = psutil.Process(server.pid).children()
        before = child.cpu_times().user
        until(lambda: child.cpu_times().user > before + 0.1)
        server.kill()
    until(lambda: not alive([child]), 30)


@pytest.mark.long
def test_an_output_that_is_no_tensor_of_numbers_is_refused():
    graph = onnx.load_from_string(make_onnx([make_constant("y", [b"text"], TensorProto.STRING)]))
    graph.graph.output[0].type.tensor_type.elem_type = TensorProto.STRING
    with pytest.raises(NetworkError, match="only tensors of numbers"):
        NetworkProcess(graph.SerializeToString(), ALLOWANCE)
    assert runners() == []
