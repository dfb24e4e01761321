"""Fills in the New run form from an earlier run."""

from typing import Any

from gmooar.schema.run import RunSpec
from gmooar.schema.sweep import remove_sweep_suffix
from gmooar_dashboard.api import get_client
from gmooar_dashboard.forms.answers import Answers
from gmooar_dashboard.forms.registry import FORMS


def fetch_answers(run_id: str) -> tuple[Answers, str]:
    """Return the choices that were made for a run as answers, and the id of its dataset, which may be empty."""
    spec = _fetch_choices(run_id)
    form = FORMS.get(spec["problem"]["kind"])
    if form is not None:
        spec[form.blocks_key] = form.to_blocks(spec["problem"].pop("objectives"))
    return Answers.from_nested(spec), spec["problem"].get("dataset", "")


def _fetch_choices(run_id: str) -> dict[str, Any]:
    """Fetch a run's spec without what was derived from the rest, so that it is derived anew when the rest changes."""
    client = get_client()
    run = client.run(run_id)
    spec = run.spec.model_dump(mode="json", exclude_none=True)
    minimal = {"problem": spec["problem"], "preset": spec["preset"], "method": {"kind": spec["method"]["kind"]}}
    defaults = client.check(minimal).spec.model_dump(mode="json")
    for part in ("training", "method"):
        spec[part] = {
            name: value for name, value in spec[part].items() if value != defaults[part][name] or name == "kind"
        }
    if defaults["reference_point"] is None:  # it was derived in training, and belongs to the old objectives
        spec.pop("reference_point", None)
    defaults["preset"] = RunSpec.model_fields["preset"].default
    spec["name"] = remove_sweep_suffix(run.name)
    return {name: value for name, value in spec.items() if name in ("problem", "method") or value != defaults[name]}
