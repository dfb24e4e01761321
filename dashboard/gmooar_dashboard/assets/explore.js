// The Explore tab's preference. The marker moves at once along the stored curve, and exact figures follow.
(() => {
  const PATIENCE = 5000; // ms before a question counts as lost
  const STILL_MOVING = 100; // ms after a move
  const BREATHER = 250; // ms between an answer and the next question in a drag, since showing one takes several frames

  class Explorer {
    constructor(node, setup) {
      Object.assign(this, { node, setup, number: 0, pins: [] });
      const Control = setup.names.length === 2 ? gmooar.Slider : gmooar.LinkedSliders;
      this.control = new Control(setup, (preference) => this.moveByHand(preference));
      node.append(this.control.node);
      const front = document.getElementById("explore-front");
      this.plot = front.plot = new gmooar.Plot(front);
      if (setup.names.length > 3) this.brushes = new gmooar.Brushes(front, setup.names.length, () => this.drawSoon());
      // After the event: redrawing a 3-D plot from within its own click sets the click off again.
      this.plot.onClick = ({ points: [{ customdata }] }) => customdata && !this.brushes?.dragged && setTimeout(() => this.moveByHand(customdata));
    }

    moveByHand(preference) {
      if (String(preference) === String(this.choice.preference)) return this.control.show(preference);
      if (this.choice.goal) dash_clientside.set_props("choosing-result", { children: null });
      this.move({ preference });
    }

    move({ preference, goal }) {
      this.movedAt = performance.now();
      this.choice = { preference, goal, number: ++this.number };
      this.marker = this.setup.curve[gmooar.nearest(this.setup.curve, preference)];
      this.control.show(preference);
      this.drawSoon();
      if (!this.awaited) this.ask();
    }

    // One question at a time, always the newest, so that answers keep coming during a drag and never out of order.
    ask() {
      clearTimeout(this.timer);
      this.awaited = this.choice.number;
      this.timer = setTimeout(() => this.node.isConnected && (this.choice.number > this.awaited ? this.ask() : (this.awaited = 0)), PATIENCE);
      gmooar.remember("preference", this.choice.preference.join(","));
      dash_clientside.set_props("explore-asked", { data: this.choice });
    }

    hear({ number, point }) {
      if (number === this.choice.number) {
        Object.assign(this, { marker: point ?? this.marker, awaited: 0 });
        clearTimeout(this.timer);
      } else if (number === this.awaited) {
        clearTimeout(this.timer);
        const dragging = performance.now() - this.movedAt < STILL_MOVING;
        this.timer = setTimeout(() => this.node.isConnected && this.ask(), dragging ? BREATHER : 0);
      }
    }

    drawSoon() {
      this.frame ||= requestAnimationFrame(() => {
        this.frame = 0;
        const { curve, solutions, truth, region, views } = this.setup;
        const layer = (items) => ({
          points: items.map((item) => item[this.view]),
          labels: items.map((item) => item.name ?? `Preference: ${gmooar.spell(item.preference)}`),
          keys: items.map((item) => item.preference),
        });
        const [line, afterGap] = [layer(curve), (i) => i > 0 && curve[i].piece !== curve[i - 1].piece];
        const layers = {
          truth: { points: truth ?? [] },
          region: layer(region),
          curve: line,
          solutions: layer(solutions),
          pins: layer(this.pins),
          choice: layer([this.marker]),
        };
        const extent = gmooar.extent(Object.values(layers).flatMap(({ points }) => points));
        for (const part in line) line[part] = line[part].flatMap((item, i) => (afterGap(i) ? [null, item] : [item]));
        const kept = solutions.filter((solution) => this.brushes?.keeps(solution[this.view], extent) ?? true);
        layers.solutions = layer(kept);
        layers.faded = layer(solutions.filter((solution) => !kept.includes(solution)));
        this.plot.show(views[this.view], (figure) => {
          gmooar.fillFront(figure, layers, extent);
          this.brushes?.draw(figure);
        }, performance.now() - this.movedAt < STILL_MOVING);
      });
    }
  }

  gmooar.explore = (move, reply, losses, pins, setup) => {
    const moved = dash_clientside.callback_context.triggered.some(({ prop_id }) => prop_id === "explore-move.data");
    gmooar.whenPresent("explore-control", (node) => {
      const explorer = (node.explorer ??= new Explorer(node, setup));
      Object.assign(explorer, { pins, view: losses ? "objectives" : "plotted" });
      if (moved || !explorer.choice) explorer.move(move);
      else if (reply) explorer.hear(reply);
      explorer.drawSoon();
    });
  };
})();
