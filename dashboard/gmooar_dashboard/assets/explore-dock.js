// What stays in view beside the slider: the chosen model's figures, and a small front.
(() => {
  const { element } = gmooar;
  const BETTER = { "Lower is better on every axis": "← better", "Higher is better on every axis": "better →" }; // read upwards
  const CORNERS = { "↙": "", "↘": "right", "↖": "top", "↗": "top right" };

  // Says how a model was chosen, and on which rows its figures were measured.
  const describeSource = ({ hasData }, { sample }, goal) => {
    const rows = `on ${sample ? `${sample} ` : ""}validation rows`;
    if (!goal) return hasData ? `Measured ${rows}.` : "";
    return `${Object.keys(goal).length ? "Chosen by your rule" : "The suggested model"}${hasData ? `, ${rows}` : ""}.`;
  };

  // A tile for each quoted metric and for any other that the goal names, with what should be known about them.
  gmooar.Figures = class {
    constructor(node) {
      this.node = node;
    }

    show(setup, point, { preference, goal, thresholds }, met) {
      const { maximize, minimize, at_most, at_least, within } = goal ?? {};
      const named = [maximize, minimize, ...Object.keys({ ...at_most, ...at_least, ...within })];
      const figures = setup.figures.filter(({ key, always }) => (always || named.includes(key)) && key in point.figures);
      const interval = (key) => (key in point.intervals ? [element("small", { title: "95% interval" }, point.intervals[key])] : []);
      const tiles = figures.map(({ key, label, headline }) =>
        element("div", { class: headline ? "headline" : "" }, element("span", {}, label), element("strong", {}, point.figures[key]), ...interval(key)),
      );
      this.summary = figures.map(({ key, label }) => `${label} ${point.figures[key]}`).join(", ");

      const source = [describeSource(setup, point, goal)];
      const moved = Object.values(thresholds);
      if (moved.length) source.push(`The threshold is moved to ${moved.join(" and ")}.`);
      if (!setup.scores && !gmooar.isAt(point, preference)) source.push(`These are the figures of the nearest stored point, at ${gmooar.formatWeights(point.preference)}.`);
      const warnings = met ? [] : ["No model is shown to meet your limit. This one is the nearest."];
      if (point.constant) warnings.push("This model gives nearly everyone the same answer, or does hardly better than a lottery.");
      // A function's figures are exact, so nearly any preference would be beaten in some late digit.
      const beats = (rival) => rival.costs.every((cost, k) => cost < point.costs[k]);
      if (setup.hasData && !point.sample && [...setup.curve, ...setup.solutions].some((rival) => !rival.constant && beats(rival))) {
        warnings.push("Another model beats this one on every objective.");
      }
      this.node.replaceChildren(
        element("div", { class: setup.axes.length === 2 ? "tiles pair" : "tiles" }, ...tiles),
        ...warnings.map((text) => element("p", { class: "caution" }, text)),
        element("p", { class: "hint" }, source.join(" ")),
      );
    }
  };

  // The slider's stops as a curve or, for more than two objectives, the solutions as lines across an axis each. It is
  // plain SVG, since it is drawn at every frame of a drag. A click or a drag on the curve calls `onPick(preference)`.
  gmooar.SmallFront = class {
    constructor(node, onPick) {
      this.node = node;
      const classes = ["axes", "curve", "stops", "pins", "halo", "marker"];
      this.paths = Object.fromEntries(classes.map((name) => [name, element("path", { class: name })]));
      const label = "The chosen model among the others";
      this.svg = element("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label }, ...Object.values(this.paths));
      this.svg.onpointermove = (event) => this.svg.hasPointerCapture(event.pointerId) && onPick(this.findStop(event).preference);
      this.svg.onpointerdown = (event) => {
        if (!this.isFlat) return;
        this.svg.setPointerCapture(event.pointerId);
        this.svg.onpointermove(event);
      };
    }

    // Returns the stop that is nearest to a pointer.
    findStop({ clientX, clientY }) {
      const { left, top, width, height } = this.svg.getBoundingClientRect();
      const places = this.setup.stops.map((stop) => this.place(stop)[0]);
      const distances = places.map(([x, y]) => Math.hypot(left + (x * width) / 100 - clientX, top + (y * height) / 100 - clientY));
      return this.setup.stops[distances.indexOf(Math.min(...distances))];
    }

    // Returns where a point is drawn: at one place, or at one on each axis. What lies outside is drawn at the edge.
    place({ plotted }) {
      const shares = plotted.map((value, k) => {
        const [low, high] = this.extent[k];
        return Math.min(Math.max(high > low ? 7 + (86 * (value - low)) / (high - low) : 50, 0), 100);
      });
      return this.isFlat ? [[shares[0], 100 - shares[1]]] : shares.map((share, k) => [(100 * (k + 0.5)) / shares.length, 100 - share]);
    }

    // Draws each point as a dot, which is a line of no length with round ends, or as a line across the axes.
    drawPoints(name, points) {
      this.paths[name].setAttribute("d", points.map((point) => `M${this.place(point).join("L")}h0`).join(""));
    }

    load(setup) {
      const { axes, stops, curve, solutions, tradesOff, arrow, direction } = setup;
      Object.assign(this, { setup, isFlat: axes.length === 2 });
      const unbeaten = solutions.filter(({ costs }) => !gmooar.isBeaten(costs, solutions.map((each) => each.costs)));
      const points = this.isFlat ? stops : unbeaten;
      this.extent = gmooar.computeExtent((this.isFlat ? stops : [...curve, ...unbeaten]).map(({ plotted }) => plotted));
      this.drawPoints("stops", points);
      const step = (point, i) => `${i && point.piece === curve[i - 1].piece ? "L" : "M"}${this.place(point)}`;
      this.paths.curve.setAttribute("d", this.isFlat && tradesOff ? curve.map(step).join("") : "");
      const upright = axes.map((_, k) => `M${(100 * (k + 0.5)) / axes.length},0V100`).join("");
      this.paths.axes.setAttribute("d", this.isFlat ? "M0,0V100H100" : upright);
      const label = (name, text) => element("span", { class: name, title: text }, text);
      const labels = this.isFlat
        ? [label("up", axes[1]), label("across", axes[0]), label(`better ${CORNERS[arrow[0]]}`, arrow)]
        : [label("up", BETTER[direction] ?? ""), element("div", { class: "across" }, ...(axes.length <= 5 ? axes.map((text) => label("", text)) : [label("", `${axes.length} objectives`)]))];
      this.node.className = this.isFlat ? "flat" : "lines";
      this.node.replaceChildren(this.svg, ...labels);
    }

    draw(setup, { marker, exact, pins }) {
      if (setup !== this.setup) this.load(setup);
      this.drawPoints("pins", pins);
      this.drawPoints("halo", [marker]);
      this.drawPoints("marker", [marker]);
      this.paths.marker.style.opacity = exact ? 1 : 0.45;
    }
  };
})();
