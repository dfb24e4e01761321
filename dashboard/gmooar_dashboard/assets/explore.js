// The Explore tab's choice. What is stored follows the slider at once, and the server is asked only for the rest: the
// figures of another preference, and the answer of the visible section.
(() => {
  const TIMEOUT = 5000; // ms before a request counts as lost
  const MOVING_WINDOW = 100; // ms after a move in which the slider counts as still moving
  const DRAG_PAUSE = 250; // ms between an answer and the next request in a drag, since showing one takes several frames
  const RESTED = 200; // ms of rest before what is slow to work out is asked for
  const NAMED_WEIGHTS = 8; // in a file's name

  const setStore = (name, data) => dash_clientside.set_props(`explore-${name}`, { data });

  // Tells whether a point is at this very preference.
  gmooar.isAt = (point, preference) => point.preference.every((weight, k) => Math.abs(weight - preference[k]) < 1e-9);

  // Tells whether one of `rivals` is no higher than `values` anywhere, and lower somewhere.
  gmooar.isBeaten = (values, rivals) =>
    rivals.some((rival) => rival.every((value, k) => value <= values[k]) && rival.some((value, k) => value < values[k]));

  // Each thing to show has a `number`, and `awaited` is that of the one whose reply is on its way, or 0. `shown` has, by
  // section and way of following, what that was last told about.
  class Explorer {
    constructor(node) {
      Object.assign(this, { node, number: 0, awaited: 0, shown: {}, watchers: {}, pins: [] });
      const pick = (preference) => this.moveByHand(preference);
      this.figures = new gmooar.Figures(document.getElementById("explore-figures"));
      this.smallFront = new gmooar.SmallFront(document.getElementById("explore-small-front"), pick);
      this.front = new gmooar.LargeFront(document.getElementById("explore-front"), pick, () => this.drawSoon());
      for (const type of ["pointerdown", "click", "keydown", "drop", "change"]) {
        node.closest(".explore").addEventListener(type, () => this.choice && this.publishChoice(), true);
      }
    }

    // Takes the setup of pages/run/setup.py, and builds the control from it.
    load(setup) {
      const pickOut = (indices) => indices.map((index) => setup.points[index]);
      this.setup = { ...setup, curve: pickOut(setup.curve), stops: pickOut(setup.stops), solutions: pickOut(setup.solutions) };
      const Control = setup.slider.names.length === 2 ? gmooar.Slider : gmooar.LinkedSliders;
      this.control = new Control(this.setup, (preference) => this.moveByHand(preference));
      this.weights = gmooar.element("p", { id: "explore-weights", class: "hint" });
      this.node.replaceChildren(this.control.node, this.weights);
      this.point = null;
    }

    // Moves to a preference that the user slid to or clicked, and removes the explanation of the previous choice.
    moveByHand(preference) {
      if (String(preference) === String(this.choice.preference)) return this.control.show(preference);
      if (this.explained) dash_clientside.set_props("choosing-result", { children: null });
      this.move({ preference }, false);
    }

    // Makes a new choice, from a move of pages/run/moves.py.
    move({ preference, weights: weightsText, goal = null, met = true, band = [], setup }, explained = true) {
      if (setup && setup !== this.given) this.load((this.given = setup));
      const { thresholds, points, scores } = this.setup;
      const weights = preference.slice(0, NAMED_WEIGHTS).map((weight) => Number(weight.toFixed(3)));
      const label = [...weights, ...Object.values(thresholds).map((value) => `cut-${Number(value.toPrecision(6))}`)].join("-");
      this.choice = { preference, goal, thresholds, label, key: JSON.stringify([preference, thresholds]) };
      Object.assign(this, { weightsText, met, band, explained, movedAt: performance.now() });
      this.nearest = points[gmooar.findNearest(points, preference)];
      this.stored = !scores || gmooar.isAt(this.nearest, preference) ? this.nearest : null;
      // Until a preference is scored, the figures of the last one stay, greyed out.
      this.point = this.stored ?? this.point ?? this.nearest;
      this.control.show(preference);
      this.update();
    }

    // Takes note of the visible section, which is null while Explore is hidden, and of the split whose rows it shows.
    showSection(section, split) {
      const bar = document.querySelector(".explore .work");
      if (this.section && section && section !== this.section && bar.getBoundingClientRect().top < 0) bar.scrollIntoView();
      Object.assign(this, { section, split });
      this.node.closest(".explore").dataset.section = section ?? "";
      if (this.choice) this.update();
    }

    // Sets the large front's view, and the pins.
    setView(views, chosen, losses, beaten, pins) {
      this.front.setView(views, chosen, losses, beaten);
      this.pins = pins;
      this.drawSoon();
    }

    watch(section, watcher) {
      this.watchers[section] = watcher;
      if (this.choice && this.section === section) watcher(this.choice);
    }

    // What a section shows depends on this, and on nothing else.
    describeState() {
      return `${this.choice.key} ${this.split}`;
    }

    // Tells whether the figures at hand are the choice's own, or the stored ones that stand for it.
    hasFigures() {
      return Boolean(this.stored) || gmooar.isAt(this.point, this.choice.preference);
    }

    // Brings everything that is visible up to date with the choice.
    update() {
      this.number++;
      const state = this.describeState();
      const greyOut = (way, id) => gmooar.markStale(id, this.shown[`${way}-${this.section}`] === state ? [] : gmooar.findFollowers(id));
      greyOut("answered", "explore-choice");
      greyOut("rested", "explore-rested");
      clearTimeout(this.restTimer);
      this.watchers[this.section]?.(this.choice);
      this.showFigures();
      if (!this.awaited) this.ask();
    }

    showFigures() {
      const { setup, point, choice } = this;
      this.figures.show(setup, point, choice, this.met);
      gmooar.markStale("figures", this.hasFigures() ? [] : [this.figures.node]);
      const text = this.describeWeights();
      Object.assign(this.weights, { textContent: text, hidden: !setup.hasWeights && setup.slider.names.length > 2 });
      this.control.input?.setAttribute("aria-valuetext", `${this.figures.summary}. ${text}`);
      this.drawSoon();
    }

    // Names the choice by its loss weights where those are known, and otherwise by its position.
    describeWeights() {
      const { setup, point, choice, weightsText } = this;
      const own = gmooar.isAt(point, choice.preference) ? point.weights?.text : weightsText;
      if (!setup.hasWeights) return `Weights: ${gmooar.formatWeights(choice.preference)}`;
      return own ?? `Position: ${gmooar.formatWeights(choice.preference)}`;
    }

    // Writes the choice to the store `explore-choice` and into the downloads' links and names, so that what is pinned,
    // scored or downloaded is the choice of this moment. This runs before any press, since doing so at every step of a
    // drag would cost frames.
    publishChoice() {
      if (this.published === this.choice) return;
      this.published = this.choice;
      const { preference, goal, thresholds, label } = this.choice;
      setStore("choice", this.choice);
      for (const node of document.querySelectorAll("[data-name]")) {
        const name = node.dataset.name.replace("{point}", label);
        if (!node.dataset.route) {
          node.textContent = name;
          continue;
        }
        const { pathname, searchParams: query } = new URL(node.dataset.route, location);
        query.set("preference", preference);
        for (const [task, value] of Object.entries(thresholds)) query.append("threshold", `${task}=${value}`);
        if (goal && pathname.endsWith("report")) query.set("goal", JSON.stringify(goal));
        Object.assign(node, { href: `${pathname}?${query}`, download: name });
      }
    }

    makeQuery() {
      const { choice, section, split, stored, setup } = this;
      return { ...choice, section, split, stored: stored?.preference ?? null, slider: setup.slider };
    }

    // Gives the visible section's callbacks the choice, unless they have it. `way` is "moved" or "rested".
    tellSection(way) {
      const name = `${way}-${this.section}`;
      if (!this.section || this.shown[name] === this.describeState()) return;
      this.shown[name] = this.describeState();
      setStore(name, this.makeQuery());
    }

    // Asks for what the newest choice lacks. There is one request at a time, so that answers keep coming during a drag
    // and never out of order.
    ask() {
      clearTimeout(this.timer);
      if (!this.node.isConnected) return;
      const { preference, goal, thresholds } = this.choice;
      this.awaited = this.number;
      this.publishChoice();
      gmooar.remember({ preference: String(preference), goal, threshold: Object.keys(thresholds).length ? thresholds : null });
      this.tellSection("moved");
      const state = this.describeState();
      const hasAnswer = Boolean(document.querySelector(`#section-${this.section} .answer`));
      const fills = hasAnswer && this.shown[`answered-${this.section}`] !== state;
      const asked = { number: this.number, state, fills, scores: !this.hasFigures(), query: this.makeQuery() };
      if (asked.fills || asked.scores) {
        if (fills) delete this.shown[`answered-${this.section}`];
        this.timer = setTimeout(() => (this.number > this.awaited ? this.ask() : (this.awaited = 0)), TIMEOUT);
        setStore("asked", asked);
      } else {
        this.timer = setTimeout(() => this.receive({ asked }), MOVING_WINDOW);
      }
    }

    // Takes the reply to a request, and asks again if the choice has moved on since.
    receive({ asked: { number, state, query }, point }) {
      this.shown[`answered-${query.section}`] = state;
      if (point && !this.stored && JSON.stringify(query.thresholds) === JSON.stringify(this.choice.thresholds)) {
        // The server scales a preference to a sum of 1, which may change its last digits.
        this.point = { ...point, preference: query.preference };
        this.showFigures();
      }
      if (number === this.number) {
        clearTimeout(this.timer);
        this.awaited = 0;
        gmooar.markStale("explore-choice", []);
        this.restTimer = setTimeout(() => this.rest(), RESTED);
      } else if (number === this.awaited) {
        clearTimeout(this.timer);
        this.timer = setTimeout(() => this.ask(), this.isMoving() ? DRAG_PAUSE : 0);
      }
    }

    rest() {
      gmooar.markStale("explore-rested", []);
      if (this.node.isConnected) this.tellSection("rested");
    }

    isMoving() {
      return performance.now() - this.movedAt < MOVING_WINDOW;
    }

    // Draws the fronts at the next frame, once however often this is called before.
    drawSoon() {
      this.frame ||= requestAnimationFrame(() => {
        this.frame = 0;
        if (!this.choice) return;
        const { preference, thresholds } = this.choice;
        // The figures of a sample lie off the front.
        const marker = this.hasFigures() && !this.point.sample ? this.point : this.nearest;
        const isInForce = (pin) => JSON.stringify(Object.entries(pin.thresholds).sort()) === JSON.stringify(Object.entries(thresholds).sort());
        const scene = { marker, exact: gmooar.isAt(marker, preference), pins: this.pins.filter(isInForce), band: this.band };
        this.smallFront.draw(this.setup, scene);
        if (this.section === "choose") this.front.draw(this.setup, scene, this.isMoving());
      });
    }
  }

  // Calls `act` with the tab's explorer, which is created at the first call.
  gmooar.withExplorer = (act) => gmooar.whenPresent("explore-control", (node) => act((node.explorer ??= new Explorer(node))));

  // Calls `watcher(choice)` when a section becomes visible, and at every move while it is. A section has one watcher.
  gmooar.watchChoice = (section, watcher) => gmooar.withExplorer((explorer) => explorer.watch(section, watcher));
})();
