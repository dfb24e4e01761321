"""The two sides' loops, which differ only in the conditioning."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

import gmooar
from benchmarks.loss_weights.tasks import Batch, Task


def compute_losses(task: Task, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    output = network(batch[0])
    return {
        name: loss(output, batch, network) if loss.__code__.co_argcount == 3 else loss(output, batch)
        for name, loss in task.losses.items()
    }


@torch.no_grad()
def score(task: Task, network: nn.Module, batch: Batch, weight: float) -> float:
    first, second = compute_losses(task, network.eval(), batch).values()
    return float(first + weight * second)


def descend(task: Task, network: nn.Module, compute_loss: Callable[[Batch], Tensor], steps: int, rate: float) -> None:
    """AdamW in one cycle, with gradients clipped at 1."""
    parameters = list(network.parameters())
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.1, cycle_momentum=False)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(task.train)), steps):
        loss = compute_loss(batch)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
        optimizer.step()
        schedule.step()


def train_separately(task: Task, weight: float, seed: int, rate: float) -> nn.Module:
    torch.manual_seed(seed)
    network = task.make()

    def compute_loss(batch: Batch) -> Tensor:
        first, second = compute_losses(task, network, batch).values()
        return first + weight * second

    descend(task, network, compute_loss, task.steps, rate)
    return network


def train_conditioned(task: Task, objectives: object, seed: int, steps: int, rate: float) -> nn.Module:
    torch.manual_seed(seed)
    net = gmooar.condition(task.make(), objectives, seed=seed)

    def compute_loss(batch: Batch) -> Tensor:
        net.sample_preference()
        return net.scalarize(compute_losses(task, net, batch))

    descend(task, net, compute_loss, steps, rate)
    return net
