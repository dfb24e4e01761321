// Loads the held-out row whose Edit was pressed. Returns the cells' texts and the images' thumbnails, for
// panels/table/row_editor.py.
gmooar.loadRow = (_clicks, rows, columns) => {
  const { triggered, triggered_id: pressed } = dash_clientside.callback_context;
  if (triggered.length !== 1 || !triggered[0].value) throw dash_clientside.PreventUpdate; // the buttons only appeared
  const { texts, thumbnails } = rows[pressed["edit-row"]];
  document.getElementById("editor").scrollIntoView({ block: "nearest" });
  const images = columns.filter(([, kind]) => kind === "image");
  return [columns.map(([name]) => texts[name]), images.map(([name]) => thumbnails[name])];
};
