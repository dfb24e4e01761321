// The controls for a preference. Each calls `onMove(weights)` when a person moves it, and follows `show(weights)`.
(() => {
  const { element } = gmooar;

  // Returns the index of the point whose preference is nearest to `weights`.
  gmooar.findNearest = (points, weights) => {
    const distances = points.map(({ preference }) => Math.hypot(...preference.map((weight, k) => weight - weights[k])));
    return distances.indexOf(Math.min(...distances));
  };

  // Two objectives: one slider, whose steps are equal steps along the front.
  gmooar.Slider = class {
    constructor({ stops, slider: { labels } }, onMove) {
      this.stops = stops;
      this.input = element("input", { type: "range", min: 0, max: stops.length - 1, "aria-label": `${labels[0]} to ${labels[1]}` });
      this.input.oninput = () => onMove(stops[this.input.value].preference);
      // A typed preference can leave the thumb at an end that it is only near to.
      this.input.onkeyup = ({ key }) => ["Home", "End"].includes(key) && this.input.oninput();
      const ends = element("div", { class: "ends" }, element("span", {}, labels[0]), element("span", {}, labels[1]));
      this.node = element("div", { class: "slider" }, this.input, ends);
    }

    show(weights) {
      this.input.value = gmooar.findNearest(this.stops, weights);
    }
  };

  // More: a slider each, kept at a sum of 1 by those that are not locked, and for three a triangle to drag in.
  gmooar.LinkedSliders = class {
    constructor({ slider: { names, labels }, ends, solutions, region }, onMove) {
      this.rows = names.map((name, k) => {
        const input = element("input", { type: "range", min: 0, max: 1, step: 0.01, "aria-label": `Weight on ${name}` });
        const lock = element("input", { type: "checkbox", "aria-label": `Lock ${name}` });
        const readout = element("span", { class: "hint" });
        input.oninput = () => {
          const weights = this.withWeight(k, Number(input.value));
          onMove(weights[k] === 1 ? (ends[k] ?? weights) : weights); // the end is the model that the label names
        };
        lock.onchange = () => (input.disabled = lock.checked);
        const parts = [element("span", {}, labels[k]), input, readout, element("label", { class: "hint" }, lock, "lock")];
        return { input, lock, readout, node: element("div", { class: "weight" }, ...parts) };
      });
      this.node = element("div", {}, element("div", { class: "weights" }, ...this.rows.map((row) => row.node)));
      if (names.length > 3) return;
      this.triangle = new gmooar.Simplex(names, region.length ? region.map((point) => point.preference) : null);
      this.triangle.show("start", solutions.map((solution) => solution.preference), 2);
      const { node } = this.triangle;
      node.classList.add("draggable");
      node.onpointermove = (event) => node.hasPointerCapture(event.pointerId) && onMove(this.projectOntoLocks(this.triangle.weightsAt(event)));
      node.onpointerdown = (event) => {
        node.setPointerCapture(event.pointerId);
        node.onpointermove(event);
      };
      this.node.prepend(node);
    }

    // Lists the indices of the weights that are not locked.
    listUnlocked() {
      return this.weights.map((_, k) => k).filter((k) => !this.rows[k].lock.checked);
    }

    // Returns the weights that are nearest to `wanted` and leave the locked ones as they are.
    projectOntoLocks(wanted) {
      const free = this.listUnlocked();
      if (free.length !== 2) return free.length < 2 ? this.weights : wanted;
      const [a, b] = free;
      return this.withWeight(a, Math.max((this.weights[a] + this.weights[b] + wanted[a] - wanted[b]) / 2, 0));
    }

    // Returns the weights with one of them set. The other unlocked ones share the rest in their old proportions.
    withWeight(moved, wanted) {
      const free = this.listUnlocked().filter((k) => k !== moved);
      if (!free.length) return this.weights;
      const others = free.reduce((sum, k) => sum + this.weights[k], 0);
      const available = others + this.weights[moved];
      const taken = Math.min(wanted, available);
      const share = (k) => (others > 1e-9 ? this.weights[k] / others : 1 / free.length);
      return this.weights.map((weight, k) => {
        if (k === moved) return taken;
        return free.includes(k) ? (available - taken) * share(k) : weight;
      });
    }

    show(weights) {
      this.weights = weights;
      this.triangle?.show("vectors", [weights], 7);
      this.rows.forEach(({ input, readout }, k) => {
        input.value = weights[k];
        readout.textContent = weights[k].toFixed(2);
      });
    }
  };
})();
