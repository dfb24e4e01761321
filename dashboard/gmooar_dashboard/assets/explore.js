// The Explore tab's preference. The marker moves at once along the stored curve, and exact figures follow.
(() => {
  const TIMEOUT = 5000; // ms before a request for figures counts as lost
  const MOVING_WINDOW = 100; // ms after a move in which the slider counts as still moving
  const DRAG_PAUSE = 250; // ms between an answer and the next request in a drag, since showing one takes several frames
  const SETTLED = 200; // ms of rest before what is slow to work out is asked for
  const NAMED_WEIGHTS = 8; // in a file's name

  // Owns the choice, its control and the plot of the front. `setup` comes from pages/run/explore.py. Each choice has a
  // `number`, and `awaited` is that of the one whose figures are on their way, or 0.
  class Explorer {
    constructor(node, setup) {
      Object.assign(this, { node, setup, number: 0, pins: [], view: "plotted" });
      const Control = setup.names.length === 2 ? gmooar.Slider : gmooar.LinkedSliders;
      this.control = new Control(setup, (preference) => this.moveByHand(preference));
      node.append(this.control.node);
      if (setup.weights) node.append((this.weights = gmooar.element("p", { id: "explore-weights" })));
      for (const type of ["pointerdown", "click", "keydown", "drop", "change"]) {
        node.closest("#explore-tab").addEventListener(type, () => node.explorer === this && node.isConnected && this.publishChoice(), true);
      }
      const front = document.getElementById("explore-front");
      this.plot = gmooar.getPlot(front);
      if (setup.names.length > 3) {
        this.axes = new gmooar.ParallelAxes(front, setup.names.length, () => this.drawSoon(), ({ preference }) => this.moveByHand(preference));
      } else {
        // After the event: redrawing a 3-D plot from within its own click sets the click off again.
        this.plot.onClick = ({ points: [{ customdata }] }) => customdata && setTimeout(() => this.moveByHand(customdata));
      }
    }

    // Moves to a preference that the user slid to or clicked, and removes the explanation of the previous choice.
    moveByHand(preference) {
      if (String(preference) === String(this.choice.preference)) return this.control.show(preference);
      if (this.choice.explained) dash_clientside.set_props("choosing-result", { children: null });
      this.move({ preference }, false);
    }

    // Makes a new choice, moves the control and the marker, and asks for its figures.
    move({ preference, goal, band = [] }, explained = true) {
      this.band = band;
      this.movedAt = performance.now();
      const label = preference.slice(0, NAMED_WEIGHTS).map((weight) => Number(weight.toFixed(3))).join("-");
      this.choice = { preference, goal, label, explained, number: ++this.number };
      const stops = this.setup.stops ?? this.setup.curve;
      this.marker = stops[gmooar.findNearest(stops, preference)];
      this.control.show(preference);
      if (this.weights) this.showWeights(this.setup.weights[gmooar.findNearest(this.setup.weights, preference)]);
      document.getElementById("writing")?.writer?.move(preference);
      gmooar.markStale("explore", gmooar.findFollowers("explore-choice"));
      gmooar.markStale("settling", gmooar.findFollowers("explore-settled"));
      clearTimeout(this.settleTimer);
      this.drawSoon();
      if (!this.awaited) this.requestFigures();
    }

    // Shows the loss weights of a point. They are faint while that point is only the nearest to the choice.
    showWeights({ preference, text }) {
      const exact = preference.every((weight, k) => Math.abs(weight - this.choice.preference[k]) < 1e-9);
      Object.assign(this.weights, { textContent: text, className: exact ? "" : "hint" });
      this.control.input?.setAttribute("aria-valuetext", text);
    }

    // Writes the choice to the store `explore-choice` and into the download links, so that what is pinned, scored or
    // downloaded is the choice of this moment, however far behind the figures are. This runs before any press, since
    // doing so at every step of a drag would cost frames.
    publishChoice() {
      if (this.published === this.choice) return;
      this.published = this.choice;
      const { preference, goal, label } = this.choice;
      dash_clientside.set_props("explore-choice", { data: this.choice });
      for (const link of document.querySelectorAll("a[data-route]")) {
        const { pathname, searchParams: query } = new URL(link.dataset.route, location);
        query.set("preference", preference);
        if (goal && pathname.endsWith("report")) query.set("goal", JSON.stringify(goal));
        Object.assign(link, { href: `${pathname}?${query}`, download: link.dataset.name.replace("{point}", label) });
      }
    }

    // Asks for the newest choice's figures. There is one request at a time, so that answers keep coming during a drag
    // and never out of order.
    requestFigures() {
      clearTimeout(this.timer);
      this.awaited = this.choice.number;
      this.timer = setTimeout(() => {
        if (!this.node.isConnected) return;
        if (this.choice.number > this.awaited) this.requestFigures();
        else this.awaited = 0;
      }, TIMEOUT);
      this.publishChoice();
      gmooar.remember({ preference: String(this.choice.preference), goal: this.choice.goal });
      dash_clientside.set_props("explore-asked", { data: this.choice });
    }

    // Takes the reply to a request, and asks again if the choice has moved on since.
    receive({ number, point, weights }) {
      if (number === this.choice.number) {
        if (this.weights) this.showWeights(weights);
        Object.assign(this, { marker: point ?? this.marker, awaited: 0 });
        clearTimeout(this.timer);
        gmooar.markStale("explore", []);
        if (this.settled !== this.choice) this.settleTimer = setTimeout(() => this.settle(), SETTLED);
        this.drawSoon();
      } else if (number === this.awaited) {
        clearTimeout(this.timer);
        const dragging = performance.now() - this.movedAt < MOVING_WINDOW;
        this.timer = setTimeout(() => this.node.isConnected && this.requestFigures(), dragging ? DRAG_PAUSE : 0);
      }
    }

    // Tells the slow callbacks that the choice has come to rest.
    settle() {
      this.settled = this.choice;
      gmooar.markStale("settling", []);
      if (this.node.isConnected) dash_clientside.set_props("explore-settled", { data: this.choice });
    }

    // Sets the axes and the pins. `chosen` has the `keys` of the metrics on the axes and their `figure`, unless they
    // are the usual ones.
    setView(losses, pins, chosen) {
      this.pins = pins.filter((pin) => !pin.atOtherThresholds);
      this.chosen = chosen;
      if (losses) this.view = "objectives";
      else this.view = chosen ? "chosen" : "plotted";
      document.getElementById("explore-direction").hidden = this.view === "chosen";
      this.drawSoon();
    }

    // Draws at the next frame, once however often this is called before.
    drawSoon() {
      this.frame ||= requestAnimationFrame(() => {
        this.frame = 0;
        if (this.choice) this.draw();
      });
    }

    // Gives points their coordinates in the axes that the user chose, and leaves out those that lack one.
    place(points) {
      if (this.view !== "chosen") return points;
      for (const point of points) point.chosen = this.chosen.keys.map((key) => point.measures[key]);
      return points.filter((point) => !point.chosen.includes(undefined));
    }

    // Names a point by its loss weights if those are stored, and otherwise by its preference.
    describe(preference) {
      const stored = this.setup.weights?.find((point) => String(point.preference) === String(preference));
      return stored?.label ?? `Preference: ${gmooar.formatWeights(preference)}`;
    }

    // Converts placed points to a layer for `gmooar.fillFront`.
    toLayer(points) {
      return {
        points: points.map((point) => point[this.view]),
        labels: points.map((point) => point.name ?? this.describe(point.preference)),
        keys: points.map((point) => point.preference),
      };
    }

    // Draws the front, with the pins and the marker of the choice.
    draw() {
      const { truth, challengers, views, names } = this.setup;
      const curve = this.place(this.setup.curve);
      const solutions = this.place(this.setup.solutions);
      const layers = {
        truth: { points: truth ?? [] },
        region: this.toLayer(this.place(this.setup.region)),
        band: { points: this.view === "plotted" ? this.band : [] },
        curve: this.toLayer(curve),
        solutions: this.toLayer(solutions),
        pins: this.toLayer(this.place(this.pins)),
        choice: this.toLayer(this.place([this.marker])),
      };
      for (const [role, challenger] of Object.entries(challengers)) {
        layers[role] = { ...this.toLayer(this.place([challenger])), keys: [null] };
      }
      const everything = Object.values(layers).flatMap(({ points }) => points);
      const extent = gmooar.computeExtent(everything.length ? everything : [names.map(() => 0)]);

      // A null breaks the curve's line at each gap.
      const followsGap = (i) => i > 0 && curve[i].piece !== curve[i - 1].piece;
      for (const [part, items] of Object.entries(layers.curve)) {
        layers.curve[part] = items.flatMap((item, i) => (followsGap(i) ? [null, item] : [item]));
      }
      const kept = this.axes?.keep(solutions, this.view, extent) ?? solutions;
      layers.solutions = this.toLayer(kept);
      layers.faded = this.toLayer(solutions.filter((solution) => !kept.includes(solution)));

      const fill = (figure) => {
        gmooar.fillFront(figure, layers, extent);
        this.axes?.draw(figure);
        // Until the exact figures come, the marker is only at the nearest stored point.
        const exact = this.marker.preference.every((weight, k) => Math.abs(weight - this.choice.preference[k]) < 1e-9);
        if (!exact) figure.data.find(({ meta }) => meta === "choice").opacity = 0.4;
      };
      const moving = performance.now() - this.movedAt < MOVING_WINDOW;
      this.plot.show(views[this.view] ?? this.chosen.figure, fill, moving);
    }
  }

  // Calls `act` with the tab's explorer, which is created at the first call.
  gmooar.withExplorer = (setup, act) =>
    gmooar.whenPresent("explore-control", (node) => {
      node.explorer ??= new Explorer(node, setup);
      act(node.explorer);
    });
})();
