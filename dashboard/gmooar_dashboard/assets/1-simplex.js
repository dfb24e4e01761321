// An SVG of the weight simplex. It shows vectors on a line (two objectives), in a triangle (three), or across one axis each (more).
gmooar.Simplex = class {
  // `names` are the objectives', and `region` is the boundary of the region of interest, if there is one.
  constructor(names, region) {
    const { element } = gmooar;
    const count = names.length;
    this.corners = { 2: [[14, 26], [286, 26]], 3: [[40, 200], [260, 200], [150, 24]] }[count];
    this.count = count;
    const height = { 2: 62, 3: 226 }[count] ?? 150;
    this.node = element("svg", { viewBox: `0 0 300 ${height}`, class: "simplex", role: "img", "aria-label": "Weights" });
    const outline = this.corners ? `M${this.corners.join("L")}Z` : names.map((_, k) => `M${this.axisX(k)},8V128`).join("");
    this.node.append(element("path", { d: outline, class: "outline" }));
    const places = {
      2: [[8, 54, "start"], [292, 54, "end"]],
      3: [[8, 219, "start"], [292, 219, "end"], [150, 13, "middle"]],
    }[count] ?? names.map((_, k) => [this.axisX(k), 144, "middle"]);
    const room = count <= 3 ? 18 : Math.floor(44 / count);
    names.forEach((name, k) => {
      const [x, y, anchor] = places[k];
      const short = name.length > room ? `${name.slice(0, room - 1)}…` : name;
      if (room > 1) this.node.append(element("text", { x, y, "text-anchor": anchor }, count <= 3 ? `all ${short}` : short));
    });
    this.layers = {};
    if (region) this.node.prepend(element("path", { d: this.outlineRegion(region), class: "region" }));
  }

  // Returns a vector's [x, y] on the line or in the triangle.
  toPosition(vector) {
    return [0, 1].map((d) => vector.reduce((sum, weight, k) => sum + weight * this.corners[k][d], 0));
  }

  // Returns a region's path: a stretch of the line, a patch of the triangle, or a band across the axes.
  outlineRegion(region) {
    if (this.count === 3) return `M${region.map((vector) => this.toPosition(vector)).join("L")}Z`;
    const weights = region.flat();
    const [least, most] = [Math.min(...weights), Math.max(...weights)];
    if (this.count > 3) return `M14,${128 - 120 * least}H286V${128 - 120 * most}H14Z`;
    return `M${14 + 272 * least},16H${14 + 272 * most}V36H${14 + 272 * least}Z`;
  }

  // Returns the x of the k-th parallel axis.
  axisX(k) {
    return 14 + (272 * k) / (this.count - 1);
  }

  // Draws `vectors` as the layer with this CSS class.
  show(layer, vectors, radius = 4) {
    const mark = (vector) => {
      if (!this.corners) return `M${vector.map((weight, k) => [this.axisX(k), 128 - 120 * weight]).join("L")}`;
      const [x, y] = this.toPosition(vector);
      return `M${x - radius},${y}a${radius},${radius} 0 1 0 ${2 * radius},0a${radius},${radius} 0 1 0 ${-2 * radius},0`;
    };
    this.layers[layer] ??= this.node.appendChild(gmooar.element("path", { class: this.corners ? layer : `${layer} lines` }));
    this.layers[layer].setAttribute("d", vectors.map(mark).join(""));
  }

  // Returns the weights under a pointer in the triangle, or at the nearest edge.
  weightsAt({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.node.getScreenCTM().inverse());
    const [[left, bottom], [right], [, top]] = this.corners;
    const third = (bottom - y) / (bottom - top);
    const second = (x - left) / (right - left) - third / 2;
    const weights = [1 - second - third, second, third].map((weight) => Math.max(weight, 0));
    return weights.map((weight) => weight / weights.reduce((a, b) => a + b));
  }
};
