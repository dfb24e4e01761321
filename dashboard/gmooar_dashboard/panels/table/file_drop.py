"""A place to drop a file for the chosen model, which the cards that audit and score a file share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dash import ALL, Input, Output, State, callback, ctx, html, no_update
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar_dashboard.api import decode_upload
from gmooar_dashboard.components import Node, error_alert, hint, spinner
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.panels.base import CHOICE, Choice


class DroppedFile(NamedTuple):
    """A file that the user has dropped, with the model that it is meant for.

    Attributes:
        name: The file's name.
        data: Its content.
        options: How to read it.
        run_id: The run.
        choice: The solution that was chosen at that moment.
    """

    name: str
    data: bytes
    options: dict[str, Any]
    run_id: str
    choice: Choice


def build_results(prefix: str, busy_text: str) -> list[Node]:
    """Build what stands below the drop zone `<prefix>-file`: a spinner with `busy_text`, the options and the result."""
    return [
        html.Div(spinner(busy_text), id=f"{prefix}-busy", hidden=True),
        read_options.layout(prefix),
        html.Div(id=f"{prefix}-result", className="stack", role="status"),
        read_options.build_sheet_question(prefix),
    ]


def register(prefix: str, verb: str, handle: Callable[[DroppedFile, Any], Node], state: State) -> None:
    """Register the callback that answers a dropped file.

    Args:
        prefix: The start of the ids, as given to `build_results`.
        verb: What is done to the file, such as "audit".
        handle: Takes the file and the value of `state`, and returns the result to show. An `ApiError` that it raises
            is shown in the result's place.
        state: One more property that `handle` needs.
    """

    @callback(
        Output(f"{prefix}-result", "children"),
        Output(f"{prefix}-options", "open"),
        Output(f"{prefix}-file", "contents"),
        *read_options.list_sheet_outputs(prefix),
        Input(f"{prefix}-file", "contents"),
        Input(f"{prefix}-sheet", "value"),
        Input({f"{prefix}-option": ALL}, "value"),
        State({f"{prefix}-option": ALL}, "id"),
        State(f"{prefix}-file", "filename"),
        State("run-id", "data"),
        CHOICE,
        state,
        running=[(Output(f"{prefix}-busy", "hidden"), False, True)],
        prevent_initial_call=True,
    )
    def answer(
        contents: str | None,
        sheet: str | None,
        option_values: list[Any],
        option_ids: list[dict[str, str]],
        name: str | None,
        run_id: str,
        choice: Choice,
        value: Any,
    ) -> tuple[Any, ...]:
        if name is None:
            raise PreventUpdate
        if contents is None:  # an option has changed, and the file is no longer here
            message = hint(f"Drop {name} again, to {verb} it as it is now read.")
            return message, no_update, no_update, *read_options.SAME_QUESTION
        if ctx.triggered_id == f"{prefix}-file":
            sheet = None
        options = read_options.parse(option_ids, option_values) | {"sheet": sheet}
        try:
            result = handle(DroppedFile(name, decode_upload(contents), options, run_id, choice), value)
        except ApiError as error:
            question = read_options.update_sheet_question(error, sheet)
            return error_alert(format_error(error)), read_options.can_fix(error), no_update, *question
        # The drop zone is emptied, so that the same file can be dropped again at another preference.
        return result, no_update, None, *read_options.update_sheet_question(None, sheet)
