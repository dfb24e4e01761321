"""The table of panels. This is the only place where a run's page tells kinds of problem apart."""

from gmooar.schema.description import Description
from gmooar_dashboard.panels.base import Panel
from gmooar_dashboard.panels.function import FunctionPanel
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

_GENERIC = Panel()


def get_panel(description: Description) -> Panel:
    """Return a problem's panel, or the generic one for a kind that the dashboard does not know."""
    return PANELS.get(description.inputs, _GENERIC)
