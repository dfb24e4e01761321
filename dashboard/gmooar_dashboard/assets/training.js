// The Training tab's player. Snapshots arrive in a store; every frame is made here, with no request.
(() => {
  const { element } = gmooar;
  const SNAPSHOTS_A_SECOND = 8;
  const TRAIL = 4;
  const SETTLED = 0.4; // the share of a run after which its points set the axes
  const mix = (a, b, share) => (Array.isArray(a) ? a.map((item, i) => mix(item, b[i], share)) : a + (b - a) * share);

  class Player {
    constructor(node, setup) {
      Object.assign(this, { node, setup, snapshots: [], position: 0 });
      this.playing = !matchMedia("(prefers-reduced-motion: reduce)").matches;
      this.front = new gmooar.Plot(document.getElementById("training-front"));
      this.history = new gmooar.Plot(document.getElementById("training-history"));
      this.vectors = new gmooar.Simplex(setup.names);
      document.getElementById("training-vectors").append(this.vectors.node);

      this.button = element("button", { type: "button", class: "button-link" });
      this.scrubber = element("input", { type: "range", min: 0, max: 0, value: 0, "aria-label": "Snapshot" });
      const speeds = [0.5, 1, 2, 4].map((speed) => element("option", { value: speed }, `${speed}×`));
      this.speed = element("select", { "aria-label": "Speed" }, ...speeds);
      this.speed.value = 1;
      this.readout = element("span", { class: "hint" }, "No snapshot yet");
      node.append(this.button, this.scrubber, this.speed, this.readout);
      this.button.onclick = () => {
        this.playing = !this.playing;
        if (this.playing && !this.live && this.position >= this.last) this.position = 0;
        this.render();
      };
      this.scrubber.oninput = () => {
        Object.assign(this, { playing: false, position: Number(this.scrubber.value) });
        this.render();
      };
      requestAnimationFrame((now) => this.tick(now, now));
    }

    get last() {
      return Math.max(this.snapshots.length - 1, 0);
    }

    update(snapshots, status, view) {
      const first = !this.snapshots.length;
      if (view !== this.view) this.extent = null;
      Object.assign(this, { snapshots, view, live: !status || ["queued", "running"].includes(status) });
      this.position = first && !this.playing ? this.last : Math.min(this.position, this.last);
      this.scrubber.max = this.last;
      if (snapshots.length) {
        this.fitAxes();
        this.drawHistory();
        if (this.setup.names.length <= 3) this.vectors.show("start", snapshots[0].vectors);
      }
      this.render();
    }

    settled() {
      return this.snapshots.filter((snapshot) => snapshot.progress >= SETTLED * this.snapshots[this.last].progress);
    }

    // The wild first steps are left out. During a run, the axes move only when they have become clearly wrong.
    fitAxes() {
      const { rays } = this.snapshots[this.last];
      const points = this.settled().flatMap((snapshot) => snapshot[this.view]);
      const wanted = gmooar.extent([...points, ...(this.setup.truth ?? []), ...(this.setup.truth && rays?.origin ? [rays.origin] : [])]);
      const suits = ([low, high], k) => {
        const [from, to] = this.extent[k];
        return low >= from - 0.06 * (to - from) && high <= to + 0.06 * (to - from) && high - low > 0.5 * (to - from);
      };
      if (!this.live || !this.extent || !wanted.every(suits)) this.extent = wanted;
    }

    drawHistory() {
      const { step, progress } = this.snapshots[this.last];
      this.steps = progress ? step / progress : 1;
      const volumes = this.settled().map((snapshot) => snapshot.hypervolume);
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

    tick(now, before) {
      if (!this.node.isConnected) return;
      const visible = this.node.offsetParent !== null;
      if (this.playing && visible && this.position < this.last) {
        // A live run is followed at its own pace: the further behind, the faster.
        const pace = this.live ? Math.max(1.5 * (this.last - this.position), 1) : SNAPSHOTS_A_SECOND;
        this.position = Math.min(this.position + (pace * this.speed.value * (now - before)) / 1000, this.last);
        this.render();
      } else if (this.playing && visible && !this.live) {
        this.playing = false;
        this.render();
      }
      requestAnimationFrame((next) => this.tick(next, now));
    }

    render() {
      this.button.textContent = this.playing ? "Pause" : "Play";
      if (!this.snapshots.length) return;
      const index = Math.floor(this.position);
      const [from, to] = [this.snapshots[index], this.snapshots[Math.min(index + 1, this.last)]];
      const at = (pick) => mix(pick(from), pick(to), this.position - index);
      const [points, vectors, step] = [at((s) => s[this.view]), at((s) => s.vectors), at((s) => s.step)];
      const earlier = this.snapshots.slice(Math.max(index - TRAIL + 1, 0), index + 1);
      const layers = {
        truth: { points: this.setup.truth ?? [] },
        trails: { points: points.flatMap((point, i) => [...earlier.map((snapshot) => snapshot[this.view][i]), point, null]) },
        rays: { points: from.rays ? this.rays(at, from.rays.origin, points, vectors) : [] },
        solutions: { points, labels: vectors.map((vector) => `Reference vector: ${gmooar.spell(vector)}`) },
      };
      this.front.show(this.setup.views[this.view], (figure) => gmooar.fillFront(figure, layers, this.extent));
      this.vectors.show("vectors", vectors);
      this.scrubber.value = Math.round(this.position);
      this.readout.textContent = `Step ${Math.round(step).toLocaleString("en")}`;
      this.scrubber.setAttribute("aria-valuetext", this.readout.textContent);
      const { l, r } = this.setup.history.layout.margin;
      document.getElementById("training-cursor").style.left = `calc(${l}px + (100% - ${l + r}px) * ${step / this.steps})`;
    }

    // Rays from a common origin where the axes are the losses; else each vector's pull on its own solution.
    rays(at, hasOrigin, points, vectors) {
      const widths = this.extent.map(([low, high]) => high - low || 1);
      const onScreen = (vector) => Math.hypot(...vector.map((value, k) => value / widths[k]));
      const inLosses = this.view === "objectives" || this.setup.truth;
      return points.flatMap((point, i) => {
        const fanned = hasOrigin && inLosses;
        const start = fanned ? at((s) => s.rays.origin) : point;
        const direction = fanned ? at((s) => s.rays.directions[i]) : vectors[i].map((weight, k) => -weight * widths[k]);
        const length = fanned ? 1.08 * onScreen(point.map((value, k) => value - start[k])) : 0.12;
        return [start, start.map((value, k) => value + (direction[k] * length) / onScreen(direction)), null];
      });
    }
  }

  gmooar.training = (snapshots, status, losses, setup) =>
    gmooar.whenPresent("training-player", (node) => {
      node.player ??= new Player(node, setup);
      node.player.update(snapshots, status, losses ? "objectives" : "plotted");
    });
})();
