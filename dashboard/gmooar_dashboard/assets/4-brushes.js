// Brushing on parallel axes: a vertical drag keeps the lines that cross that stretch of the nearest axis.
gmooar.Brushes = class {
  constructor(node, count, onChange) {
    this.ranges = new Map();
    const at = ({ clientX, clientY }) => {
      const box = node.querySelector(".nsewdrag").getBoundingClientRect();
      const along = ([from, to], share) => from + (to - from) * share;
      const axis = Math.round(along(node.layout.xaxis.range, (clientX - box.left) / box.width));
      return { axis: Math.min(Math.max(axis, 0), count - 1), height: along(node.layout.yaxis.range, (box.bottom - clientY) / box.height) };
    };
    const change = (edit) => (edit(), node.plot && (node.plot.held = false), onChange());
    let start = null;
    const drag = (event) => {
      const { height } = at(event);
      this.dragged ||= Math.abs(height - start.height) > 0.02;
      if (this.dragged) change(() => this.ranges.set(start.axis, [Math.min(start.height, height), Math.max(start.height, height)]));
    };
    node.addEventListener("pointerdown", (event) => {
      if (!event.target.matches(".nsewdrag")) return;
      [start, this.dragged] = [at(event), false];
      addEventListener("pointermove", drag); // on the window, since Plotly covers the page during a drag
      addEventListener("pointerup", () => removeEventListener("pointermove", drag), { once: true });
    });
    this.clear = gmooar.element("button", { type: "button", class: "button-link", hidden: "" }, "Clear the brushes");
    this.clear.onclick = () => change(() => this.ranges.clear());
    node.after(this.clear);
  }

  keeps(point, extent) {
    return [...this.ranges].every(([k, [low, high]]) => {
      const height = (point[k] - extent[k][0]) / (extent[k][1] - extent[k][0] || 1);
      return low <= height && height <= high;
    });
  }

  draw({ layout }) {
    this.clear.hidden = !this.ranges.size;
    layout.dragmode = false;
    const line = { color: "rgba(213, 94, 0, 0.45)", width: 12 };
    layout.shapes = [...this.ranges].map(([k, [y0, y1]]) => ({ type: "line", x0: k, x1: k, y0, y1, line }));
  }
};
