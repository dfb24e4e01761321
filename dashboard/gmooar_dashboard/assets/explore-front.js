// The large front of the section "choose". `onPick(preference)` is called when a model is clicked, and `onChange()`
// when it has to be drawn again.
gmooar.LargeFront = class {
  constructor(node, onPick, onChange) {
    Object.assign(this, { node, onPick, onChange, plot: gmooar.getPlot(node) });
  }

  // `views` are the figures of figures/front.py. `chosen` has the `keys` of the metrics on the axes and their `figure`,
  // unless they are the usual ones.
  setView(views, chosen, losses, showsBeaten) {
    Object.assign(this, { views, chosen, showsBeaten });
    if (losses) this.view = "objectives";
    else this.view = chosen ? "chosen" : "plotted";
    document.getElementById("explore-direction").hidden = this.view === "chosen";
  }

  listen(objectives) {
    if (objectives > 3) {
      this.axes ??= new gmooar.ParallelAxes(this.node, objectives, this.onChange, ({ preference }) => this.onPick(preference));
    } else {
      // After the event: redrawing a 3-D plot from within its own click sets the click off again.
      this.plot.onClick = ({ points: [{ customdata }] }) => customdata && setTimeout(() => this.onPick(customdata));
    }
  }

  // Gives points their coordinates in the axes that the user chose, and leaves out those that lack one.
  place(points) {
    if (this.view !== "chosen") return points;
    for (const point of points) point.chosen = this.chosen.keys.map((key) => point.measures[key]);
    return points.filter((point) => !point.chosen.includes(undefined));
  }

  // Finds the solutions that another model beats: in the training losses if those are drawn, and else in the usual axes.
  findBeaten({ solutions, curve, axes }) {
    const view = this.view === "objectives" ? "objectives" : "costs";
    const rivals = [...solutions, ...(axes.length === 2 ? curve : [])].filter(({ constant }) => !constant).map((point) => point[view]);
    return solutions.filter((solution) => (solution.constant && rivals.length) || gmooar.isBeaten(solution[view], rivals));
  }

  // Draws the front, with the scene's pins, its band and the marker of the choice.
  draw(setup, { marker, exact, pins, band }, moving) {
    if (!this.views) return;
    this.listen(setup.axes.length);
    const describe = ({ name, weights, preference }) =>
      name ?? (setup.hasWeights && weights ? weights.label : `Weights: ${gmooar.formatWeights(preference)}`);
    const toLayer = (points) => ({
      points: points.map((point) => point[this.view]),
      labels: points.map(describe),
      keys: points.map((point) => point.preference),
    });
    const beaten = this.findBeaten(setup);
    const solutions = this.place(setup.solutions.filter((solution) => this.showsBeaten || !beaten.includes(solution)));
    const curve = setup.tradesOff ? this.place(setup.curve) : [];
    const layers = {
      truth: { points: setup.truth ?? [] },
      region: toLayer(this.place(setup.region)),
      band: { points: this.view === "plotted" ? band : [] },
      curve: toLayer(curve),
      solutions: toLayer(solutions),
      pins: toLayer(this.place(pins)),
      choice: toLayer(this.place([marker])),
    };
    for (const [role, challenger] of Object.entries(setup.challengers)) {
      layers[role] = { ...toLayer(this.place([challenger])), keys: [null] };
    }
    const everything = Object.values(layers).flatMap(({ points }) => points);
    const extent = gmooar.computeExtent(everything.length ? everything : [setup.axes.map(() => 0)]);

    // A null breaks the curve's line at each gap.
    const followsGap = (i) => i > 0 && curve[i].piece !== curve[i - 1].piece;
    for (const [part, items] of Object.entries(layers.curve)) {
      layers.curve[part] = items.flatMap((item, i) => (followsGap(i) ? [null, item] : [item]));
    }
    const kept = this.axes?.keep(solutions, this.view, extent) ?? solutions;
    layers.solutions = toLayer(kept.filter((solution) => !beaten.includes(solution)));
    layers.beaten = toLayer(kept.filter((solution) => beaten.includes(solution)));
    layers.faded = toLayer(solutions.filter((solution) => !kept.includes(solution)));

    const fill = (figure) => {
      gmooar.fillFront(figure, layers, extent);
      this.axes?.draw(figure);
      // Until the exact figures come, the marker is only at the nearest stored point.
      if (!exact) figure.data.find(({ meta }) => meta === "choice").opacity = 0.4;
    };
    this.plot.show(this.views[this.view] ?? this.chosen.figure, fill, moving);
  }
};
