// The Training tab: the front, the vectors and the history, at the clock's moment.
(() => {
  // Owns the tab's three plots and their clock. `setup` comes from pages/run/training.py.
  class Player {
    constructor(node, setup) {
      Object.assign(this, { setup, snapshots: [] });
      this.front = gmooar.getPlot(document.getElementById("training-front"));
      this.history = gmooar.getPlot(document.getElementById("training-history"));
      this.vectors = new gmooar.Simplex(setup.names, setup.region);
      document.getElementById("training-vectors").append(this.vectors.node);
      this.clock = new gmooar.Clock(node, (...moment) => this.draw(...moment));
    }

    // Takes all snapshots so far. `view` is "objectives" for the training losses, or "plotted".
    update(snapshots, status, view) {
      if (view !== this.view) this.extent = null;
      Object.assign(this, { snapshots, view, live: !status || ["queued", "running"].includes(status) });
      if (snapshots.length) {
        this.fitAxes();
        this.drawHistory();
        gmooar.drawLossWeights(snapshots, this.setup.weights, this.steps);
        if (this.setup.names.length <= 3) this.vectors.show("start", snapshots[0].vectors);
      } else if (this.extent) {
        // It has started over.
        this.front.show(this.setup.views[view]);
        this.history.show(this.setup.history);
        this.vectors.show("vectors", []);
        gmooar.drawLossWeights([]);
      }
      this.clock.extend(Math.max(snapshots.length - 1, 0), this.live);
    }

    // Fits the axis ranges to the snapshots. During a run, they move only when they have become clearly wrong.
    fitAxes() {
      const { rays } = this.snapshots.at(-1);
      const points = gmooar.dropWarmUp(this.snapshots).flatMap((snapshot) => snapshot[this.view]);
      const wanted = gmooar.computeExtent([...points, ...(this.setup.truth ?? []), ...(this.setup.truth && rays?.origin ? [rays.origin] : [])]);
      const suits = ([low, high], k) => {
        const [from, to] = this.extent[k];
        return low >= from - 0.06 * (to - from) && high <= to + 0.06 * (to - from) && high - low > 0.5 * (to - from);
      };
      if (!this.live || !this.extent || !wanted.every(suits)) this.extent = wanted;
      this.extents = gmooar.computeExtents(this.snapshots, this.view, this.extent);
    }

    // Plots hypervolume and spread over all snapshots.
    drawHistory() {
      const { step, progress } = this.snapshots.at(-1);
      this.steps = progress ? step / progress : 1;
      const volumes = gmooar.dropWarmUp(this.snapshots).map((snapshot) => snapshot.hypervolume);
      const [low, high] = [Math.min(...volumes), Math.max(...volumes)];
      const margin = Math.max(high - low, 0.02 * high) || 1;
      this.history.show(this.setup.history, ({ data, layout }) => {
        for (const trace of data) {
          trace.x = this.snapshots.map((snapshot) => snapshot.step);
          trace.y = this.snapshots.map((snapshot) => snapshot[trace.meta]);
        }
        layout.xaxis.range = [0, this.steps];
        layout.yaxis2.range = [Math.max(low - 2 * margin, 0), high + 0.3 * margin];
      });
    }

    // Draws the moment at a fractional snapshot index, and returns its step.
    draw(position, moving) {
      if (!this.snapshots.length) return undefined;
      const frame = gmooar.interpolateFrame(this.snapshots, this.extents, position, this.view, this.setup.truth);
      const { from, at, vectors, layers, extent } = frame;
      layers.rays = { points: from.rays ? this.computeRays(frame) : [] };
      this.front.show(this.setup.views[this.view], (figure) => gmooar.fillFront(figure, layers, extent), moving);
      this.vectors.show("vectors", vectors);
      const step = at((snapshot) => snapshot.step);
      const { l, r } = this.setup.history.layout.margin;
      const left = `calc(${l}px + (100% - ${l + r}px) * ${step / this.steps})`;
      for (const id of ["training-cursor", "training-weights-cursor"]) document.getElementById(id).style.left = left;
      return step;
    }

    // Returns the reference vectors as line segments: from a common origin where the axes are the losses, and else each
    // at its solution.
    computeRays({ from, at, points, vectors, extent }) {
      const widths = extent.map(([low, high]) => high - low || 1);
      const onScreen = (vector) => Math.hypot(...vector.map((value, k) => value / widths[k]));
      const inLosses = this.view === "objectives" || this.setup.truth;
      return points.flatMap((point, i) => {
        const fanned = from.rays.origin && inLosses;
        const start = fanned ? at((s) => s.rays.origin) : point;
        const direction = fanned ? at((s) => s.rays.directions[i]) : vectors[i].map((weight, k) => -weight * widths[k]);
        const length = fanned ? 1.08 * onScreen(point.map((value, k) => value - start[k])) : 0.12;
        return [start, start.map((value, k) => value + (direction[k] * length) / onScreen(direction)), null];
      });
    }
  }

  // Updates the tab's player, which is created at the first call.
  gmooar.updateTraining = (snapshots, status, losses, setup) =>
    gmooar.whenPresent("training-player", (node) => {
      node.player ??= new Player(node, setup);
      node.player.update(snapshots, status, losses ? "objectives" : "plotted");
    });
})();
