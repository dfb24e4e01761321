"""The table of panels. This is the only place where a run's page tells kinds of problem apart."""

from gmooar.schema.description import Description
from gmooar.schema.service import Run
from gmooar_dashboard.panels.base import Panel
from gmooar_dashboard.panels.function import FunctionPanel
from gmooar_dashboard.panels.generic import GenericPanel
from gmooar_dashboard.panels.images import ImagesPanel
from gmooar_dashboard.panels.language import LanguagePanel
from gmooar_dashboard.panels.network import NetworkPanel
from gmooar_dashboard.panels.table.panel import TablePanel

PANELS: dict[str, Panel] = {
    "rows": TablePanel(),
    "tensors": NetworkPanel(),
    "none": FunctionPanel(),
    "prompts": LanguagePanel(),
    "pictures": ImagesPanel(),
}
"""By `Description.inputs`, which is what the model takes."""

_GENERIC = GenericPanel()


def get_panel(description: Description, run: Run | None = None) -> Panel:
    """Return a problem's panel, or the generic one if the kind is unknown or its panel cannot show the `run`."""
    panel = PANELS.get(description.inputs, _GENERIC)
    return panel if run is None or panel.can_show(run) else _GENERIC
