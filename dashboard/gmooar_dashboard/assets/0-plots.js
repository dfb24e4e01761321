// The wrapper around Plotly that every plot uses, and the filling of a front's figure.

// A Plotly plot that follows the theme and its box's size, keeps a person's zoom, and holds still while it is hidden
// or being handled.
gmooar.Plot = class {
  constructor(node) {
    Object.assign(this, { node, zoom: {}, resets: 0 });
    const life = new AbortController();
    const theme = new MutationObserver(() => this.draw());
    theme.observe(document.documentElement, { attributeFilter: ["data-mantine-color-scheme"] });
    const size = new ResizeObserver(() => {
      if (node.isConnected) return this.draw();
      for (const observer of [theme, size]) observer.disconnect();
      life.abort();
      Plotly.purge(node); // a page has only so many WebGL contexts
    });
    size.observe(node);
    // An update in the middle of a drag or a turn of the wheel would snap a 3-D camera back.
    const hold = () => {
      clearTimeout(this.releaseTimer);
      this.held = true;
    };
    const release = (delay) => {
      if (!this.held) return;
      this.releaseTimer = setTimeout(() => {
        this.held = false;
        this.draw();
      }, delay);
    };
    const holdWhileZooming = () => {
      if (!this.figure?.layout.scene) return;
      hold();
      release(300);
    };
    node.addEventListener("pointerdown", hold, true);
    node.addEventListener("wheel", holdWhileZooming, { capture: true, passive: true });
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => release(0), { signal: life.signal });
  }

  // Shows a figure. `fill` is given a copy, in the theme's colours, to put the data in. While `moving`, only the traces
  // are painted, and Plotly catches up once they are at rest.
  show(figure, fill = () => {}, moving = false) {
    const measures = ({ layout }) => String([layout.xaxis?.title.text, layout.yaxis?.title.text]);
    if (this.figure && measures(figure) !== measures(this.figure)) this.resetZoom();
    Object.assign(this, { figure, fill });
    this.draw(moving);
  }

  // Goes back to the figure's own ranges at the next draw.
  resetZoom() {
    Object.assign(this, { zoom: {}, resets: this.resets + 1 });
  }

  // Puts the user's zoom or camera into a layout. Plotly drops them whenever the figure's own ranges change, as a live
  // one's do.
  restoreView(layout) {
    const camera = this.node._fullLayout?.scene?._scene?.getCamera();
    if (layout.scene && camera) layout.scene.camera = camera;
    // From as near as on a wide screen, a phone would cut off an axis.
    else if (layout.scene && this.node.clientWidth < 450) for (const k of "xyz") layout.scene.camera.eye[k] *= 1.35;
    for (const name of ["xaxis", "yaxis"].filter((name) => layout[name])) {
      Object.assign(layout[name], { uirevision: this.resets + 1 }, this.zoom[name] && { range: [...this.zoom[name]] });
    }
  }

  // Remembers or resets the zoom after Plotly's relayout event.
  recordZoom(change) {
    const changed = (pattern) => Object.keys(change).filter((key) => pattern.test(key));
    for (const key of changed(/^[xy]axis\.range\[/)) this.zoom[key.slice(0, 5)] = [...this.node.layout[key.slice(0, 5)].range];
    if (!changed(/^[xy]axis\.(auto)?range$/).length) return;
    this.resetZoom();
    this.draw();
  }

  // Returns a copy of the figure with its data, colours, view and size.
  buildFigure() {
    const style = getComputedStyle(this.node);
    const colours = (key, value) =>
      key.endsWith("color") && value.startsWith?.("var(") ? style.getPropertyValue(value.slice(4, -1)) : value;
    const figure = JSON.parse(JSON.stringify(this.figure), colours);
    this.fill(figure);
    this.restoreView(figure.layout);
    // At full size, a phone would give each entry a line of its own.
    if (this.node.clientWidth < 450) Object.assign(figure.layout.legend, { x: figure.layout.scene ? 0 : -0.15, font: { size: 10 } });
    Object.assign(figure.layout, { width: this.node.clientWidth, height: this.node.clientHeight });
    return figure;
  }

  // Draws the figure, unless it is hidden or being handled.
  draw(moving = false) {
    const { node } = this;
    clearTimeout(this.redrawTimer);
    if (!this.figure || this.held || !node.clientWidth) return;
    const figure = this.buildFigure();
    const layout = JSON.stringify(figure.layout);
    const sketched = moving && layout === this.layout && !figure.layout.scene && Boolean(node._fullLayout?.xaxis);
    node.classList.toggle("sketched", sketched);
    if (sketched) {
      this.redrawTimer = setTimeout(() => this.draw(), 300);
      this.canvas ??= node.appendChild(gmooar.element("canvas", { class: "sketch" }));
      gmooar.sketch(node, this.canvas, figure.data);
      return;
    }
    this.layout = layout;
    const unwanted = ["toImage", "select2d", "lasso2d", "autoScale2d", "zoomIn2d", "zoomOut2d"];
    this.buttons ??= [{ name: "save", title: "Download as SVG", icon: Plotly.Icons.camera, click: () => this.save() }];
    const config = { displaylogo: false, showSendToCloud: false, modeBarButtonsToRemove: unwanted, modeBarButtonsToAdd: this.buttons };
    const first = !node.data;
    Plotly.react(node, figure.data, figure.layout, config);
    if (first) node.on("plotly_relayout", (change) => this.recordZoom(change));
    if (first && this.onClick) node.on("plotly_click", this.onClick);
  }

  // Downloads the plot as SVG. It is in the light theme, since it is meant for a white page.
  save() {
    const { node } = this;
    node.classList.add("on-paper");
    const { data, layout } = this.buildFigure();
    node.classList.remove("on-paper");
    const filename = `${node.closest("[data-file-name]").dataset.fileName}-${node.id.replace(/^compare-/, "")}`;
    Plotly.downloadImage({ data, layout }, { format: "svg", filename, width: layout.width, height: layout.height });
  }
};

// Returns an element's plot, which is created at the first call.
gmooar.getPlot = (node) => (node.plot ??= new gmooar.Plot(node));

// Shows a figure that already holds its data in the element of this id.
gmooar.showFigure = (id, figure) => gmooar.whenPresent(id, (node) => gmooar.getPlot(node).show(figure));

// Returns each objective's [low, high] over some points.
gmooar.computeExtent = (points) =>
  points[0].map((_, k) => points.reduce(([a, b], point) => [Math.min(a, point[k]), Math.max(b, point[k])], [Infinity, -Infinity]));

// Fills a figure of figures/front.py. `layers[role]` is `{points, labels, keys}`; a null point breaks a line.
gmooar.fillFront = (figure, layers, extent) => {
  const { scales } = figure.layout.meta;
  const widths = extent.map(([low, high]) => high - low || Math.abs(high) * 0.01 || 1);
  for (const trace of figure.data) {
    const { points = [], labels = [], keys = [] } = layers[trace.meta] ?? {};
    if (scales.length <= 3) {
      scales.forEach((scale, k) => (trace["xyz"[k]] = points.map((point) => point && point[k] * scale)));
      Object.assign(trace, { text: labels, customdata: keys });
      continue;
    }
    const along = (value) => points.flatMap((point, i) => [...point.map((_, k) => value(point, k, i)), null]);
    trace.x = along((_, k) => k);
    trace.y = along((point, k) => (point[k] - extent[k][0]) / widths[k]);
    trace.text = along((point, k, i) => `${(point[k] * scales[k]).toPrecision(3)}<br>${labels[i] ?? ""}`);
    trace.customdata = along((_, __, i) => keys[i]);
  }
  if (scales.length > 3) return;
  extent.forEach(([low, high], k) => {
    const axis = (figure.layout.scene ?? figure.layout)[`${"xyz"[k]}axis`];
    axis.range = [(low - 0.07 * widths[k]) * scales[k], (high + 0.07 * widths[k]) * scales[k]];
  });
};
