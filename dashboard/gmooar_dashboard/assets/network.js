// A network's outputs on its samples: at the slider, and beside that at another preference. It asks the API directly,
// since going through a Dash callback would add to the server's work for each slide.
(() => {
  const { element } = gmooar;
  const RETRY = 1000; // ms before a busy or absent server is asked again
  const VIEWS = { image: "an image", segments: "a map of classes", classes: "class probabilities", curve: "a curve", numbers: "numbers" };
  const NO_SAMPLES =
    "It came with no sample inputs, and none of your data is sent unless you ask. To see its outputs here, publish it with `samples=batch`: `publish`, `watch` and `fit` all take that.";

  // Returns the API's `answer` or its `refusal`. It asks again for as long as the server is busy or away and `isWanted`.
  const ask = async (address, body, isWanted) => {
    const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    do {
      const response = await fetch(address, options).catch(() => null);
      if (response?.status === 401) location.reload(); // into the sign-in page
      if (response?.ok) {
        const answer = await response.json().catch(() => null);
        if (answer) return { answer };
      } else if (response && response.status !== 429 && response.status < 500) {
        return { refusal: await gmooar.readErrorMessage(response) };
      }
      await new Promise((resume) => setTimeout(resume, RETRY));
    } while (isWanted());
    return {};
  };

  // Builds a paragraph in which text between backticks is code.
  const buildNote = (text, kind) =>
    element("p", { class: kind }, ...text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part)));

  const buildButton = (label, onclick) => Object.assign(element("button", { type: "button", class: "button-link" }, label), { onclick });

  const areAlike = (one, other) => one.every((share, index) => Math.abs(share - other[index]) < 1e-6);

  // Returns the compared preference that the address holds, if it is one, or else `otherwise`.
  const readComparison = (otherwise) => {
    const shares = (new URLSearchParams(location.search).get("beside") ?? "").split(",").map(Number);
    const isValid = shares.length === otherwise.length && shares.every((share) => share >= 0 && share <= 1) && shares.some(Boolean);
    return isValid ? shares : otherwise;
  };

  // The outputs at one preference. It has one request at a time, and then goes on to the newest that is wanted.
  class Column {
    constructor(gallery, name) {
      Object.assign(this, { gallery, name, caption: element("small") });
      this.cells = gallery.rows.map(() => element("div", { role: "cell", "data-column": name }));
    }

    async show(preference = this.preference) {
      if (!preference) return;
      const { gallery } = this;
      this.preference = preference;
      this.wanted = JSON.stringify([preference, gallery.first, gallery.views]);
      if (this.isAsking) return;
      this.isAsking = true;
      while (this.shown !== this.wanted && gallery.node.isConnected) {
        gmooar.markStale(this, this.cells);
        await this.fetchAndDraw(this.wanted);
      }
      gmooar.markStale(this, []);
      this.isAsking = false;
    }

    async fetchAndDraw(request) {
      const { gallery } = this;
      const [preference, first, views] = JSON.parse(request);
      const page = JSON.stringify([first, views]);
      const body = { preference, first, views, with_inputs: gallery.inputsShown !== page };
      const { answer, refusal } = await ask(gallery.address, body, () => gallery.node.isConnected && this.wanted === request);
      if (!answer && !refusal) return;
      const outputs = answer ? await gallery.draw(answer.outputs, gallery.layout.outputs, first, this.name) : [];
      const inputs = answer && body.with_inputs && (await gallery.draw(answer.inputs, gallery.layout.inputs, first, "input"));
      if (page !== JSON.stringify([gallery.first, gallery.views])) return; // they would stand beside other samples
      if (refusal) outputs[0] = [buildNote(`The network gave no answer. ${refusal}`, "caution")];
      if (inputs) gallery.showInputs(inputs, page);
      this.cells.forEach((cell, row) => cell.replaceChildren(...(outputs[row] ?? [])));
      this.cells[0].dataset.preference = preference;
      this.caption.textContent = gallery.describe(preference);
      this.shown = request;
    }
  }

  // The table of samples, with its controls. Its last row has the outputs that are of all the page's samples together.
  class Gallery {
    constructor(node, { address, points, ends }, layout) {
      const sample = Number(new URLSearchParams(location.search).get("sample"));
      const first = Number.isInteger(sample) && sample > 0 && sample <= layout.samples ? sample - 1 : 0;
      Object.assign(this, { node, address, points, layout, first, views: {} });
      this.rows = Array.from({ length: layout.page_size + 1 }, () => element("div", { role: "row" }));
      this.inputCells = this.rows.map(() => element("div", { role: "cell", "data-column": "input" }));
      this.here = new Column(this, "at the slider");
      this.other = new Column(this, "compared");
      const hasInputs = layout.inputs.length > 0;
      this.rows.forEach((row, index) => row.append(...(hasInputs ? [this.inputCells[index]] : []), this.here.cells[index], this.other.cells[index]));
      const heading = (title, ...more) => element("div", { role: "columnheader" }, element("strong", {}, title), ...more);
      const hold = Object.assign(buildButton("Hold", () => this.here.preference && this.compare(this.here.preference)), { title: "Keep these outputs in the next column, to compare" });
      const head = element(
        "div",
        { role: "row", class: "outputs-head" },
        ...(hasInputs ? [heading("Input")] : []),
        heading("At the slider", hold),
        heading("Compared", this.buildComparison(ends)),
      );
      const captions = [...(hasInputs ? [""] : []), this.here.caption, this.other.caption];
      const figures = element("div", { role: "row", class: "outputs-figures" }, ...captions.map((each) => element("div", { role: "cell" }, each)));
      const style = `--columns: ${hasInputs ? 3 : 2}`;
      const table = element("div", { role: "table", "aria-label": "Outputs", class: "outputs", style }, head, figures, ...this.rows);
      node.replaceChildren(table, this.buildControls());
      this.compare(readComparison(ends[0].preference));
    }

    // The menu of what the second column shows: an end of the slider, or wherever the slider is held.
    buildComparison(ends) {
      const choices = ends.map(({ preference }) => preference);
      const menu = element("select", { "aria-label": "Compare with" }, ...ends.map(({ label }) => element("option", {}, label)));
      menu.onchange = () => this.compare(choices[menu.selectedIndex]);
      this.compare = (preference) => {
        let index = choices.findIndex((choice) => areAlike(choice, preference));
        if (index < 0) {
          if (choices.length === ends.length) menu.append(element("option", {}, "Held"));
          index = ends.length;
          choices[index] = preference;
        }
        menu.selectedIndex = index;
        gmooar.remember({ beside: index ? String(preference) : null });
        this.other.show(preference);
      };
      return menu;
    }

    buildControls() {
      const { samples, page_size: size, inputs, outputs } = this.layout;
      const count = element("span", { class: "hint", role: "status" });
      const turn = (first) => {
        this.first = first;
        gmooar.remember({ sample: first ? first + 1 : null });
        const last = Math.min(first + size, samples);
        count.textContent = `${last > first + 1 ? `Samples ${first + 1} to ${last}` : `Sample ${last}`} of ${samples}`;
        this.refresh();
      };
      const more = buildButton("Other samples", () => turn(this.first + size < samples ? this.first + size : 0));
      const paging = samples > size ? [element("div", { class: "outputs-buttons" }, more, count)] : [];
      turn(this.first);
      const menus = [...inputs, ...outputs].filter(({ views }) => Object.keys(views).length > 1 || Object.values(views)[0]);
      const views = element("div", { class: "outputs-views" }, ...menus.map((tensor) => this.buildViewMenu(tensor)));
      return element("div", { class: "stack" }, ...paging, views);
    }

    // Lets people choose another view of a tensor, and says how to read the present one.
    buildViewMenu({ name, views }) {
      const options = Object.keys(views).map((view) => element("option", { value: view }, VIEWS[view]));
      const menu = element("select", {}, ...options);
      const caption = element("small", {}, Object.values(views)[0]);
      menu.onchange = () => {
        this.views = { ...this.views, [name]: menu.value };
        caption.textContent = views[menu.value];
        this.refresh();
      };
      return element("div", {}, element("label", {}, `Show “${name}” as `, menu), caption);
    }

    refresh() {
      this.here.show();
      this.other.show();
    }

    // Returns the figures for each row, once their images can be shown without a flicker.
    async draw(drawings, tensors, first, column) {
      const rows = this.rows.map(() => []);
      const needsNames = this.layout.inputs.length > 1 || this.layout.outputs.length > 1;
      for (const tensor of tensors) {
        drawings[tensor.name]?.forEach((drawing, index) => {
          const label = `${tensor.name} of ${tensor.per_sample ? `sample ${first + index + 1}` : "these samples"}, ${column}`;
          const shown = tensor.per_sample ? tensor : { ...tensor, name: `${tensor.name} (all these samples)` };
          const figure = gmooar.drawTensor(drawing, shown, label);
          figure.classList.toggle("unnamed", !needsNames && tensor.per_sample);
          rows.at(tensor.per_sample ? index : -1).push(figure);
        });
      }
      const images = rows.flat().flatMap((figure) => [...figure.querySelectorAll("img")]);
      await Promise.allSettled(images.map((image) => image.decode()));
      return rows;
    }

    showInputs(figures, page) {
      this.inputCells.forEach((cell, row) => cell.replaceChildren(...figures[row]));
      this.inputsShown = page;
    }

    // Says which model a column shows: by its figures if it is a stored one, and otherwise by its place.
    describe(preference) {
      return this.points.find((point) => areAlike(point.preference, preference))?.figures ?? `At ${gmooar.formatWeights(preference)}`;
    }
  }

  // Fills the section from the setup of panels/network.py. The server does nothing until the section is visible.
  gmooar.startOutputs = (setup) =>
    gmooar.whenPresent("outputs", (node) => {
      let newest;
      const open = async () => {
        const { answer: layout, refusal } = await ask(setup.address, undefined, () => node.isConnected);
        const fault = refusal ?? layout?.fault;
        if (fault) node.replaceChildren(buildNote(`This server cannot run the network, so it shows no outputs. ${fault}`, "caution"));
        else if (layout?.samples) (node.gallery = new Gallery(node, setup, layout)).here.show(newest);
        else node.replaceChildren(buildNote(NO_SAMPLES, ""));
      };
      gmooar.watchChoice("try", ({ preference }) => {
        newest = preference;
        node.opening ??= open();
        node.gallery?.here.show(preference);
      });
    });
})();
