"""A caller's own loop around `gmooar.condition`, in two processes."""

import pytest
import torch
from torch import distributed, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import gmooar

STEPS = 80


def make():
    torch.manual_seed(0)
    return gmooar.condition(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2)), ["up", "down"])


def train(wrap, rows=slice(None)):
    """Return what a run comes to. Its range is searched, so the draws depend on the losses."""
    net, batches = make(), torch.randn(STEPS, 16, 8)
    wrapped = wrap(net)
    optimizer = torch.optim.AdamW(wrapped.parameters(), 0.01)
    for batch in batches[:, rows]:
        net.sample_preference()
        output = wrapped(batch)
        loss = net.scalarize({"up": (output - batch[:, :2]).square().mean(), "down": (output + 1).square().mean()})
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    net.set_preference([0.3, 0.7])
    with torch.no_grad():
        output = wrapped(batches[0])
    whole = make()
    whole.load_state_dict(get_model_state_dict(wrapped, options=StateDictOptions(full_state_dict=True)))
    frozen = whole.copy_conditioner().frozen(net.preference)
    return output, frozen(batches[0]).detach(), net.reference_vectors, torch.tensor(net.weight_ranges["down"])


def shard(net, by_layer):
    mesh = init_device_mesh("cpu", (2,))
    for layer in (net[0], net[2]) if by_layer else ():
        fully_shard(layer, mesh=mesh)
    return fully_shard(net, mesh=mesh)


WRAPPERS = {
    "DDP": DistributedDataParallel,
    "FSDP2": lambda net: shard(net, by_layer=False),
    "FSDP2 by layer": lambda net: shard(net, by_layer=True),
}


def work(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    results = {name: train(wrap, slice(rank, None, 2)) for name, wrap in WRAPPERS.items()}
    torch.save(results, folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.long
def test_two_processes_match_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(work, (tmp_path,), nprocs=2)
    alone = train(lambda net: net)
    for rank in range(2):
        torch.testing.assert_close(
            torch.load(tmp_path / f"{rank}.pt"), dict.fromkeys(WRAPPERS, alone), rtol=1e-3, atol=1e-4
        )
