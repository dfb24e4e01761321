// The Explore tab's preference. The marker moves at once along the stored curve, and exact figures follow.
(() => {
  const PATIENCE = 5000; // ms before a question counts as lost
  const STILL_MOVING = 100; // ms after a move
  const BREATHER = 250; // ms between an answer and the next question in a drag, since showing one takes several frames
  const SETTLED = 200; // ms of rest before what is slow to work out is asked for
  const NAMED_WEIGHTS = 8; // in a file's name

  class Explorer {
    constructor(node, setup) {
      Object.assign(this, { node, setup, number: 0, pins: [], view: "plotted" });
      const Control = setup.names.length === 2 ? gmooar.Slider : gmooar.LinkedSliders;
      this.control = new Control(setup, (preference) => this.moveByHand(preference));
      node.append(this.control.node);
      for (const type of ["pointerdown", "click", "keydown", "drop", "change"]) {
        node.closest("#explore-tab").addEventListener(type, () => node.explorer === this && node.isConnected && this.handOver(), true);
      }
      const front = document.getElementById("explore-front");
      this.plot = gmooar.plotIn(front);
      if (setup.names.length > 3) {
        this.axes = new gmooar.ParallelAxes(front, setup.names.length, () => this.drawSoon(), ({ preference }) => this.moveByHand(preference));
      } else {
        // After the event: redrawing a 3-D plot from within its own click sets the click off again.
        this.plot.onClick = ({ points: [{ customdata }] }) => customdata && setTimeout(() => this.moveByHand(customdata));
      }
    }

    moveByHand(preference) {
      if (String(preference) === String(this.choice.preference)) return this.control.show(preference);
      if (this.choice.explained) dash_clientside.set_props("choosing-result", { children: null });
      this.move({ preference }, false);
    }

    move({ preference, goal, band = [] }, explained = true) {
      this.band = band;
      this.movedAt = performance.now();
      const label = preference.slice(0, NAMED_WEIGHTS).map((weight) => Number(weight.toFixed(3))).join("-");
      this.choice = { preference, goal, label, explained, number: ++this.number };
      const stops = this.setup.stops ?? this.setup.curve;
      this.marker = stops[gmooar.nearest(stops, preference)];
      this.control.show(preference);
      document.getElementById("writing")?.writer?.move(preference);
      gmooar.markStale("explore", gmooar.followers("explore-choice"));
      gmooar.markStale("settling", gmooar.followers("explore-settled"));
      clearTimeout(this.settling);
      this.drawSoon();
      if (!this.awaited) this.ask();
    }

    // What is pinned, scored or downloaded is the choice of this moment, however far behind the figures are. It is
    // brought up to date before any press, since doing so at every step of a drag would cost frames.
    handOver() {
      if (this.handed === this.choice) return;
      this.handed = this.choice;
      const { preference, goal, label } = this.choice;
      dash_clientside.set_props("explore-choice", { data: this.choice });
      for (const link of document.querySelectorAll("a[data-route]")) {
        const { pathname, searchParams: query } = new URL(link.dataset.route, location);
        query.set("preference", preference);
        if (goal && pathname.endsWith("report")) query.set("goal", JSON.stringify(goal));
        Object.assign(link, { href: `${pathname}?${query}`, download: link.dataset.name.replace("{point}", label) });
      }
    }

    // One question at a time, always the newest, so that answers keep coming during a drag and never out of order.
    ask() {
      clearTimeout(this.timer);
      this.awaited = this.choice.number;
      this.timer = setTimeout(() => this.node.isConnected && (this.choice.number > this.awaited ? this.ask() : (this.awaited = 0)), PATIENCE);
      this.handOver();
      gmooar.remember({ preference: String(this.choice.preference), goal: this.choice.goal });
      dash_clientside.set_props("explore-asked", { data: this.choice });
    }

    hear({ number, point }) {
      if (number === this.choice.number) {
        Object.assign(this, { marker: point ?? this.marker, awaited: 0 });
        clearTimeout(this.timer);
        gmooar.markStale("explore", []);
        if (this.settled !== this.choice) this.settling = setTimeout(() => this.settle(), SETTLED);
        this.drawSoon();
      } else if (number === this.awaited) {
        clearTimeout(this.timer);
        const dragging = performance.now() - this.movedAt < STILL_MOVING;
        this.timer = setTimeout(() => this.node.isConnected && this.ask(), dragging ? BREATHER : 0);
      }
    }

    settle() {
      this.settled = this.choice;
      gmooar.markStale("settling", []);
      if (this.node.isConnected) dash_clientside.set_props("explore-settled", { data: this.choice });
    }

    // `chosen` has the `keys` of the measures on the axes and their `figure`, unless they are the usual ones.
    showWith(losses, pins, chosen) {
      Object.assign(this, { pins: pins.filter((pin) => !pin.elsewhere), chosen, view: losses ? "objectives" : chosen ? "chosen" : "plotted" });
      document.getElementById("explore-direction").hidden = this.view === "chosen";
      this.drawSoon();
    }

    drawSoon() {
      this.frame ||= requestAnimationFrame(() => {
        this.frame = 0;
        if (!this.choice) return;
        // A point is left out where a chosen measure has no value.
        const placed = (items) =>
          this.view !== "chosen" ? items : items.filter((item) => !(item.chosen = this.chosen.keys.map((key) => item.measures[key])).includes(undefined));
        const { truth, challengers, views } = this.setup;
        const [curve, solutions, region] = [this.setup.curve, this.setup.solutions, this.setup.region].map(placed);
        const layer = (items) => ({
          points: items.map((item) => item[this.view]),
          labels: items.map((item) => item.name ?? `Preference: ${gmooar.spell(item.preference)}`),
          keys: items.map((item) => item.preference),
        });
        const [line, afterGap] = [layer(curve), (i) => i > 0 && curve[i].piece !== curve[i - 1].piece];
        const layers = {
          truth: { points: truth ?? [] },
          region: layer(region),
          band: { points: this.view === "plotted" ? this.band : [] },
          curve: line,
          solutions: layer(solutions),
          pins: layer(placed(this.pins)),
          choice: layer(placed([this.marker])),
        };
        for (const role in challengers) layers[role] = { ...layer(placed([challengers[role]])), keys: [null] };
        const everything = Object.values(layers).flatMap(({ points }) => points);
        const extent = gmooar.extent(everything.length ? everything : [this.setup.names.map(() => 0)]);
        for (const part in line) line[part] = line[part].flatMap((item, i) => (afterGap(i) ? [null, item] : [item]));
        const kept = this.axes?.keep(solutions, this.view, extent) ?? solutions;
        layers.solutions = layer(kept);
        layers.faded = layer(solutions.filter((solution) => !kept.includes(solution)));
        this.plot.show(views[this.view] ?? this.chosen.figure, (figure) => {
          gmooar.fillFront(figure, layers, extent);
          this.axes?.draw(figure);
          // Until the exact figures come, the marker is only at the nearest stored point.
          const exact = this.marker.preference.every((weight, k) => Math.abs(weight - this.choice.preference[k]) < 1e-9);
          if (!exact) figure.data.find(({ meta }) => meta === "choice").opacity = 0.4;
        }, performance.now() - this.movedAt < STILL_MOVING);
      });
    }
  }

  gmooar.explore = (setup, act) => gmooar.whenPresent("explore-control", (node) => act((node.explorer ??= new Explorer(node, setup))));
})();
