// The New run form. forms/answers.py reads what this keeps.

// Every answer so far, also to fields that are gone for now. The address gets those of the fields on the page.
gmooar.keepAnswers = (values, dataset, ids, earlier) => {
  const text = (value) => (Array.isArray(value) ? JSON.stringify(value) : String(value ?? ""));
  const shown = Object.fromEntries(ids.map(({ at, field }, i) => [at ? `${at}/${field}` : field, text(values[i])]));
  gmooar.remember({ dataset, ...shown }, "");
  return { ...earlier, ...shown };
};

// Opens the folds that hide a marked field, and goes to the first.
gmooar.showMistakes = (frames = 10) => {
  const marked = [...document.querySelectorAll("main [aria-invalid=true]")];
  if (!marked.length) return frames && requestAnimationFrame(() => gmooar.showMistakes(frames - 1));
  for (const fold of document.querySelectorAll("main details:has([aria-invalid=true])")) fold.open = true;
  return marked[0].focus();
};
