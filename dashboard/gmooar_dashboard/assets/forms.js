// The New run form. forms/answers.py reads what this keeps.

// Returns every answer so far, also to fields that are gone for now, and writes those on the page to the query string.
gmooar.keepAnswers = (values, dataset, ids, earlier) => {
  const text = (value) => (Array.isArray(value) ? JSON.stringify(value) : String(value ?? ""));
  const shown = Object.fromEntries(ids.map(({ at, field }, i) => [at ? `${at}/${field}` : field, text(values[i])]));
  gmooar.remember({ dataset, ...shown }, "");
  return { ...earlier, ...shown };
};

// Opens the sections that hide a field with an error, and focuses the first such field.
gmooar.revealErrors = (frames = 10) => {
  const marked = [...document.querySelectorAll("main [aria-invalid=true]")];
  if (!marked.length) return frames && requestAnimationFrame(() => gmooar.revealErrors(frames - 1));
  for (const fold of document.querySelectorAll("main details:has([aria-invalid=true])")) fold.open = true;
  return marked[0].focus();
};
