"""Builds the network of a table's model."""

from functools import partial

from torch import nn

from gmooar.core.mlp import Mlp, build_mlp
from gmooar.tabular.fitted import FittedTable
from gmooar.tabular.monotone import MonotoneMlp
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.postprocessing.fitting import build_scorer
from gmooar.tabular.settings import TableSettings


def build_table_network(fitted: FittedTable, settings: TableSettings) -> nn.Module:
    """Build an MLP on a `fitted` table's rows or, if the `settings` have a decision layer, a `Scorer` of such MLPs."""
    if settings.is_shifted:
        return build_scorer(fitted, settings, partial(_build_mlp, fitted, settings))
    return _build_mlp(fitted, settings, 0)


def _build_mlp(fitted: FittedTable, settings: TableSettings, further_outputs: int) -> Mlp:
    """Build an MLP with the tasks' outputs, and this many `further_outputs`."""
    encoding, shape, spec = fitted.encoding, settings.network, fitted.spec
    encoder, bias = encoding.build_encoder(), nn.functional.pad(fitted.constant_outputs, (0, further_outputs))
    network = build_mlp(shape.widen_for(len(bias)), encoder, encoder.width, len(bias))
    if shape.starts_constant:
        network.head.bias.data = bias
    if not spec.monotone and not spec.score_columns:
        return network
    tasks = [objective for objective in fitted.heads if isinstance(objective, Task)]
    return MonotoneMlp(network, encoding, spec.monotone, tasks, spec.score_columns)
