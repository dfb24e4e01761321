// Playing snapshots: the clock with its controls, and the frames between two snapshots. No frame makes a request.
(() => {
  const { element } = gmooar;
  const SNAPSHOTS_PER_SECOND = 8;
  const TRAIL = 4;
  const WARM_UP = 0.4; // the share of a run after which its points share the same axes
  const SLACK = 0.04; // how far outside its extent a point is still within the axes' margin
  const REDUCED_MOTION = matchMedia("(prefers-reduced-motion: reduce)").matches;
  const interpolate = (a, b, share) => (Array.isArray(a) ? a.map((item, i) => interpolate(item, b[i], share)) : a + (b - a) * share);

  // A player's controls and its `position`, which runs from 0 to `last`. `draw(position, moving)` shows that moment,
  // and returns the step that it is at.
  gmooar.Clock = class {
    constructor(node, draw) {
      Object.assign(this, { node, draw, position: 0, last: 0, live: false, playing: !REDUCED_MOTION, paused: false });
      this.button = element("button", { type: "button", class: "button-link" });
      this.scrubber = element("input", { type: "range", min: 0, max: 0, value: 0, "aria-label": "Snapshot" });
      const speeds = [0.5, 1, 2, 4].map((speed) => element("option", { value: speed }, `${speed}×`));
      this.speed = element("select", { "aria-label": "Speed" }, ...speeds);
      this.speed.value = 1;
      this.readout = element("span", { class: "hint" });
      node.replaceChildren(this.button, this.scrubber, this.speed, this.readout);
      this.button.onclick = () => {
        Object.assign(this, { playing: !this.playing, paused: this.playing });
        if (this.playing && !this.live && this.position >= this.last) this.position = 0;
        this.render();
      };
      this.scrubber.oninput = () => {
        Object.assign(this, { playing: false, paused: true, position: Number(this.scrubber.value) });
        this.render();
      };
      requestAnimationFrame((now) => this.tick(now, now));
    }

    // Sets the last position. The clock jumps there, unless it is playing or the user paused it.
    extend(last, live) {
      if (live && !this.live) Object.assign(this, { playing: !REDUCED_MOTION, paused: false });
      this.position = this.playing || this.paused ? Math.min(this.position, last) : last;
      Object.assign(this, { last, live });
      this.scrubber.max = last;
      for (const control of [this.button, this.scrubber, this.speed]) control.hidden = !live && !last; // nothing to play
      this.render();
    }

    // Advances the position once a frame, for as long as the player is on the page.
    tick(now, before) {
      if (!this.button.isConnected) return;
      const visible = this.node.offsetParent !== null;
      if (this.playing && visible && this.position < this.last) {
        // A live run is followed at its own pace: the further behind, the faster.
        const pace = this.live ? Math.max(1.5 * (this.last - this.position), 1) : SNAPSHOTS_PER_SECOND;
        this.position = Math.min(this.position + (pace * this.speed.value * (now - before)) / 1000, this.last);
        this.render(true);
      } else if (this.playing && visible && !this.live) {
        this.playing = false;
        this.render();
      }
      requestAnimationFrame((next) => this.tick(next, now));
    }

    // Draws the present position, and updates the controls.
    render(moving = false) {
      this.button.textContent = this.playing ? "Pause" : "Play";
      const step = this.draw(this.position, moving);
      this.scrubber.value = Math.round(this.position);
      this.readout.textContent = step === undefined ? "No snapshot yet" : `Step ${Math.round(step).toLocaleString("en")}`;
      this.scrubber.setAttribute("aria-valuetext", this.readout.textContent);
    }
  };

  // Leaves out a run's first snapshots, whose points are far from the rest.
  gmooar.dropWarmUp = (snapshots) => snapshots.filter((snapshot) => snapshot.progress >= WARM_UP * snapshots.at(-1).progress);

  // Returns each snapshot's axis ranges: `settled`, widened in a few strides towards the start, so that each shows all
  // its solutions.
  gmooar.computeExtents = (snapshots, view, settled) => {
    let extent = settled;
    const widen = (snapshot) => {
      extent = gmooar.computeExtent(snapshot[view]).map(([least, most], k) => {
        const [low, high] = extent[k];
        const slack = SLACK * (high - low);
        return [least < low - slack ? least : low, most > high + slack ? most + 0.2 * (most - low) : high];
      });
      return extent;
    };
    return snapshots.toReversed().map(widen).reverse();
  };

  // Returns the moment at a fractional index. Its `at(pick)` is any part of a snapshot, interpolated between the two
  // around it.
  gmooar.interpolateFrame = (snapshots, extents, position, view, truth) => {
    const index = Math.floor(position);
    const from = snapshots[index];
    const to = snapshots[index + 1] ?? from;
    const at = (pick) => interpolate(pick(from), pick(to), position - index);
    const points = at((snapshot) => snapshot[view]);
    const vectors = at((snapshot) => snapshot.vectors);
    const earlier = snapshots.slice(Math.max(index - TRAIL + 1, 0), index + 1);
    const layers = {
      truth: { points: truth ?? [] },
      region: { points: from.region ? at((s) => s.region[view]) : [] },
      trails: { points: points.flatMap((point, i) => [...earlier.map((snapshot) => snapshot[view][i]), point, null]) },
      solutions: { points, labels: vectors.map((vector) => `Reference vector: ${gmooar.formatWeights(vector)}`) },
    };
    const extent = interpolate(extents[index], extents[index + 1] ?? extents[index], position - index);
    return { from, at, points, vectors, layers, extent };
  };
})();
