// Drawing that the tabs share. Dash loads the assets in the order of their names.
window.gmooar = {};

gmooar.remember = (name, value) => {
  const address = new URL(location.href);
  address.searchParams.set(name, value);
  history.replaceState(history.state, "", address);
};

gmooar.element = (tag, attributes = {}, ...children) => {
  const svg = ["svg", "circle", "path", "text", "g"].includes(tag);
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
};

gmooar.spell = (weights) => weights.map((weight) => weight.toFixed(2)).join(", ");

// Dash can run a callback just before React has put its elements on the page.
gmooar.whenPresent = (id, act, frames = 120) => {
  const node = document.getElementById(id);
  if (node) act(node);
  else if (frames) requestAnimationFrame(() => gmooar.whenPresent(id, act, frames - 1));
};

// A Plotly plot that follows the theme and its box's size, and holds still while it is hidden or being dragged.
gmooar.Plot = class {
  constructor(node) {
    this.node = node;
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
    // An update during a drag would snap a 3-D camera back.
    node.addEventListener("pointerdown", () => (this.held = true), true);
    const release = () => this.held && setTimeout(() => ((this.held = false), this.draw()));
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, { signal: life.signal });
  }

  // `fill` is given a copy of the figure, in the theme's colours, to put the data in.
  // While `moving`, only the traces are painted, and Plotly catches up once they are at rest.
  show(figure, fill = () => {}, moving = false) {
    Object.assign(this, { figure, fill });
    this.draw(moving);
  }

  draw(moving = false) {
    const { node } = this;
    clearTimeout(this.resting);
    if (!this.figure || this.held || !node.clientWidth) return;
    const style = getComputedStyle(document.documentElement);
    const colours = (key, value) =>
      key.endsWith("color") && value.startsWith?.("var(") ? style.getPropertyValue(value.slice(4, -1)) : value;
    const figure = JSON.parse(JSON.stringify(this.figure), colours);
    this.fill(figure);
    Object.assign(figure.layout, { width: node.clientWidth, height: node.clientHeight });
    const [before, layout] = [this.layout, JSON.stringify(figure.layout)];
    const sketched = moving && layout === before && !figure.layout.scene && Boolean(node._fullLayout?.xaxis);
    node.classList.toggle("sketched", sketched);
    if (sketched) {
      this.resting = setTimeout(() => this.draw(), 300);
      return gmooar.sketch(node, (this.canvas ??= node.appendChild(gmooar.element("canvas", { class: "sketch" }))), figure.data);
    }
    this.layout = layout;
    const unwanted = ["select2d", "lasso2d", "autoScale2d", "zoomIn2d", "zoomOut2d"];
    const config = { displaylogo: false, showSendToCloud: false, modeBarButtonsToRemove: unwanted, toImageButtonOptions: { format: "svg" } };
    const first = !node.data;
    Plotly.react(node, figure.data, figure.layout, config);
    if (first && this.onClick) node.on("plotly_click", this.onClick);
  }
};

gmooar.showFigure = (id, figure) => gmooar.whenPresent(id, (node) => (node.plot ??= new gmooar.Plot(node)).show(figure));

// Each objective's [low, high] over some points.
gmooar.extent = (points) =>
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
