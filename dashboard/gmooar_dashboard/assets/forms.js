// The New run form. forms/answers.py reads what this keeps, and forms/subjects.py explains the subjects.
(() => {
  const PAUSE = 350; // ms without an edit before the form is checked
  const keyOf = ({ at, field }) => (at ? `${at}/${field}` : field);
  const toText = (value) => (Array.isArray(value) ? JSON.stringify(value) : String(value ?? ""));

  // Returns every answer so far, and writes those on the page to the query string. An answer whose field is gone for
  // now is kept, until its subject changes.
  gmooar.keepAnswers = (values, subjects, dataset, ids, scopes, earlier) => {
    const shown = Object.fromEntries(ids.map((id, i) => [keyOf(id), toText(values[i])]));
    const stale = [];
    scopes.forEach(({ "subject-of": scope }, i) => {
      shown[`for/${scope}`] = subjects[i];
      if ((earlier[`for/${scope}`] ?? subjects[i]) !== subjects[i]) stale.push(`${scope}/`, `for/${scope}/`);
    });
    const kept = Object.entries(earlier).filter(([key]) => !stale.some((prefix) => `${key}/`.startsWith(prefix)));
    gmooar.remember({ dataset, ...shown }, "");
    return { ...Object.fromEntries(kept), ...shown };
  };

  // Empties the opening question of the block whose Remove was pressed, and hides the block.
  gmooar.removeBlock = () => {
    const { triggered, triggered_id: pressed } = dash_clientside.callback_context;
    if (triggered.length !== 1 || !triggered[0].value) return;
    const { remove: at, question } = pressed;
    dash_clientside.set_props({ at, field: question, holds: "text" }, { value: question === "groups" ? [] : null });
    dash_clientside.set_props({ block: at }, { hidden: true });
  };

  // Resolves after a pause. Dash drops the result of a call that a newer one has overtaken.
  gmooar.awaitPause = () => new Promise((resolve) => setTimeout(() => resolve(performance.now()), PAUSE));

  // Opens the sections that hide a field with a mistake, and goes to the first such field.
  const reveal = (frames = 30) => {
    const first = document.querySelector("#new-run .mantine-InputWrapper-error");
    if (!first) return frames && requestAnimationFrame(() => reveal(frames - 1));
    for (const fold of document.querySelectorAll("#new-run details:has(.mantine-InputWrapper-error)")) fold.open = true;
    first.parentElement.querySelector("input:not([type=hidden]), [role=radio]")?.focus({ preventScroll: true });
    return first.scrollIntoView({ block: "center" });
  };

  // Returns each field's message, and reveals them after a press of Train that was refused.
  gmooar.showMistakes = (mistakes, ids, before) => {
    const page = document.getElementById("new-run");
    if (!mistakes || !page) return dash_clientside.no_update;
    if (mistakes.refusals > (page.refusals ?? 0)) setTimeout(reveal, 50);
    page.refusals = mistakes.refusals;
    return ids.map((id, i) => {
      const message = mistakes.messages[keyOf(id)] ?? null;
      return message === (before[i] ?? null) ? dash_clientside.no_update : message;
    });
  };

  addEventListener("click", ({ target }) => {
    if (target.closest?.(".to-advice")) document.getElementById("new-advice").scrollIntoView({ block: "center" });
  });

  // Draws an option of a select with a line that explains it.
  (window.dashMantineFunctions ??= {}).withSummary = ({ option }, summaries) =>
    React.createElement("div", null, option.label, React.createElement("p", { className: "hint", "aria-hidden": true }, summaries[option.value]));
})();
