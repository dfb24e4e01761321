// Parallel axes under a mouse or a finger. A click picks the nearest line, and a vertical drag keeps the lines that
// cross that stretch of the nearest axis.
gmooar.ParallelAxes = class {
  // `onChange()` is called when a brush changes, and `onPick(solution)` when a line is clicked.
  constructor(node, count, onChange, onPick) {
    this.ranges = new Map();
    node.classList.add("parallel");
    const at = ({ clientX, clientY }) => {
      const box = node.querySelector(".nsewdrag").getBoundingClientRect();
      const along = ([from, to], share) => from + (to - from) * share;
      const across = Math.min(Math.max(along(node.layout.xaxis.range, (clientX - box.left) / box.width), 0), count - 1);
      return { across, axis: Math.round(across), height: along(node.layout.yaxis.range, (box.bottom - clientY) / box.height) };
    };
    const change = (edit) => {
      edit();
      node.plot.held = false;
      onChange();
    };
    // A finger on an axis brushes. Between the axes it still scrolls the page.
    const claim = (event) => {
      const place = event.target.matches(".nsewdrag") && at(event.touches[0]);
      if (place && Math.abs(place.across - place.axis) < 0.25) event.preventDefault();
    };
    node.addEventListener("touchstart", claim, { passive: false });
    node.addEventListener("pointerdown", (down) => {
      if (!down.target.matches(".nsewdrag")) return;
      const start = at(down);
      const gesture = new AbortController();
      let dragged = false;
      // On the window, since Plotly may cover the page or redraw under the pointer.
      const listen = (type, act) => addEventListener(type, act, { signal: gesture.signal });
      listen("pointermove", (event) => {
        const { height } = at(event);
        dragged ||= Math.abs(event.clientY - down.clientY) > 8;
        if (dragged) change(() => this.ranges.set(start.axis, [Math.min(start.height, height), Math.max(start.height, height)]));
      });
      listen("pointercancel", () => gesture.abort());
      listen("pointerup", () => {
        gesture.abort();
        const nearest = dragged ? undefined : this.nearest(start);
        if (nearest) onPick(nearest);
      });
    });
    this.clear = gmooar.element("button", { type: "button", class: "button-link", hidden: "" }, "Clear the brushes");
    this.clear.onclick = () => change(() => this.ranges.clear());
    node.after(this.clear);
  }

  // Returns the solutions that pass the brushes. Only those can then be picked.
  keep(solutions, view, extent) {
    const heightsOf = (solution) => solution[view].map((value, k) => (value - extent[k][0]) / (extent[k][1] - extent[k][0] || 1));
    const passes = ({ heights }) => [...this.ranges].every(([k, [low, high]]) => low <= heights[k] && heights[k] <= high);
    this.lines = solutions.map((solution) => ({ solution, heights: heightsOf(solution) })).filter(passes);
    return this.lines.map(({ solution }) => solution);
  }

  // Returns the kept solution whose line passes nearest to a place in the plot.
  nearest({ across, height }) {
    const [left, right] = [Math.floor(across), Math.ceil(across)];
    const distances = this.lines.map(({ heights }) => Math.abs(heights[left] + (heights[right] - heights[left]) * (across - left) - height));
    return this.lines[distances.indexOf(Math.min(...distances))]?.solution;
  }

  // Adds the brushes to a figure.
  draw({ layout }) {
    this.clear.hidden = !this.ranges.size;
    layout.dragmode = false;
    const line = { color: "rgba(213, 94, 0, 0.45)", width: 12 };
    layout.shapes = [...this.ranges].map(([k, [y0, y1]]) => ({ type: "line", x0: k, x1: k, y0, y1, line }));
  }
};
