// Playing snapshots: the clock with its controls, and the frames between two snapshots. No frame makes a request.
(() => {
  const { element } = gmooar;
  const TICKS_A_SECOND = 8;
  const TRAIL = 4;
  const SETTLED = 0.4; // the share of a run after which its points set the axes
  const mix = (a, b, share) => (Array.isArray(a) ? a.map((item, i) => mix(item, b[i], share)) : a + (b - a) * share);

  // `position` runs from 0 to `last`. `draw(position, moving)` shows that moment, and returns the step that it is at.
  gmooar.Clock = class {
    constructor(node, draw) {
      Object.assign(this, { node, draw, position: 0, last: 0, live: false });
      this.playing = !matchMedia("(prefers-reduced-motion: reduce)").matches;
      this.button = element("button", { type: "button", class: "button-link" });
      this.scrubber = element("input", { type: "range", min: 0, max: 0, value: 0, "aria-label": "Snapshot" });
      const speeds = [0.5, 1, 2, 4].map((speed) => element("option", { value: speed }, `${speed}×`));
      this.speed = element("select", { "aria-label": "Speed" }, ...speeds);
      this.speed.value = 1;
      this.readout = element("span", { class: "hint" }, "No snapshot yet");
      node.replaceChildren(this.button, this.scrubber, this.speed, this.readout);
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

    extend(last, live) {
      this.position = !this.last && !this.playing ? last : Math.min(this.position, last);
      Object.assign(this, { last, live });
      this.scrubber.max = last;
      this.render();
    }

    tick(now, before) {
      if (!this.button.isConnected) return;
      const visible = this.node.offsetParent !== null;
      if (this.playing && visible && this.position < this.last) {
        // A live run is followed at its own pace: the further behind, the faster.
        const pace = this.live ? Math.max(1.5 * (this.last - this.position), 1) : TICKS_A_SECOND;
        this.position = Math.min(this.position + (pace * this.speed.value * (now - before)) / 1000, this.last);
        this.render(true);
      } else if (this.playing && visible && !this.live) {
        this.playing = false;
        this.render();
      }
      requestAnimationFrame((next) => this.tick(next, now));
    }

    render(moving = false) {
      this.button.textContent = this.playing ? "Pause" : "Play";
      const step = this.draw(this.position, moving);
      if (step === undefined) return;
      this.scrubber.value = Math.round(this.position);
      this.readout.textContent = `Step ${Math.round(step).toLocaleString("en")}`;
      this.scrubber.setAttribute("aria-valuetext", this.readout.textContent);
    }
  };

  // The wild first steps are left out.
  gmooar.settled = (snapshots) => snapshots.filter((snapshot) => snapshot.progress >= SETTLED * snapshots.at(-1).progress);

  // The moment at a fractional index. `at(pick)` is any part of a snapshot, mixed between the two around it.
  gmooar.frame = (snapshots, position, view, truth) => {
    const index = Math.floor(position);
    const [from, to] = [snapshots[index], snapshots[index + 1] ?? snapshots[index]];
    const at = (pick) => mix(pick(from), pick(to), position - index);
    const [points, vectors] = [at((s) => s[view]), at((s) => s.vectors)];
    const earlier = snapshots.slice(Math.max(index - TRAIL + 1, 0), index + 1);
    const layers = {
      truth: { points: truth ?? [] },
      region: { points: from.region ? at((s) => s.region[view]) : [] },
      trails: { points: points.flatMap((point, i) => [...earlier.map((snapshot) => snapshot[view][i]), point, null]) },
      solutions: { points, labels: vectors.map((vector) => `Reference vector: ${gmooar.spell(vector)}`) },
    };
    return { from, at, points, vectors, layers };
  };
})();
