// A language model's text at the chosen preference, and beside it at one that is held. It only ever becomes text nodes.
(() => {
  const { element } = gmooar;
  const DEBOUNCE = 150; // ms after a move before its text is asked for
  const HOLD = "Hold this preference";
  const ENDINGS = { finished: "It ended the text itself.", "at the limit": "Cut off at the most tokens." };

  // Yields each line of a streamed response as JSON, as soon as the line is complete.
  async function* readJsonLines(response) {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (;;) {
      const { done, value } = await reader.read();
      if (done) return;
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const line of lines) yield JSON.parse(line);
    }
  }

  // One generated text, with its preference and its status.
  class Pane {
    constructor(address, name) {
      Object.assign(this, { address, name, title: element("h3"), text: element("p", { class: "written" }) });
      this.state = element("p", { class: "hint", role: "status" });
      this.node = element("section", { "aria-label": name }, this.title, this.text, this.state);
    }

    // Cancels the request and empties the pane at once, so that no text stands under another's weights or prompt.
    clear(state = "") {
      this.request?.abort();
      clearTimeout(this.timer);
      this.body = null;
      this.title.textContent = `${this.name}: ${gmooar.formatWeights(this.preference)}`;
      this.text.replaceChildren();
      this.state.textContent = state;
    }

    // Generates the text at the pane's preference with `settings`, which hold the prompt, unless it already has.
    write(settings) {
      const body = JSON.stringify({ ...settings, preference: this.preference, stream: true });
      if (body === this.body) return;
      this.clear("Writing…");
      this.body = body;
      this.timer = setTimeout(async () => {
        const request = (this.request = new AbortController());
        const outcome = await this.stream(body, request.signal).catch(() => null);
        if (!request.signal.aborted) this.state.textContent = outcome ?? "The connection was lost, so this is not all. Press Write again.";
      }, DEBOUNCE);
    }

    // Appends the text as it arrives. Returns the status to show, or null if the response ended too soon.
    async stream(body, signal) {
      const headers = { "Content-Type": "application/json" };
      const response = await fetch(this.address, { method: "POST", headers, body, signal });
      if (response.status === 401) location.reload(); // into the sign-in page
      if (!response.ok) return `Nothing was written. ${await gmooar.readErrorMessage(response)}`;
      // Read to the end of the response: one that is left open counts as cancelled at the next move.
      let outcome = null;
      for await (const { text, ended } of readJsonLines(response)) {
        if (!this.node.isConnected) this.request.abort();
        if (signal.aborted) return null;
        this.text.append(text);
        if (ended) outcome = ENDINGS[ended];
      }
      return outcome;
    }
  }

  // The form and the two panes. A pane holds a text only for what the form says now.
  class Writer {
    constructor(node, { address, prompts, settings }) {
      Object.assign(this, { here: new Pane(address, "At the slider"), held: new Pane(address, "Held") });
      this.held.node.hidden = true;
      this.prompt = Object.assign(element("textarea", { rows: 2 }), { value: prompts[0] ?? "" });
      const button = (label, onclick) => Object.assign(element("button", { type: "button", class: "button-link" }, label), { onclick });
      this.holdButton = button(HOLD, () => this.toggleHold());
      let example = 0;
      const another = button("Another prompt", () => {
        this.prompt.value = prompts[++example % prompts.length];
        this.write();
      });
      another.hidden = prompts.length < 2;
      const fields = Object.entries(settings).map(([name, { label, ...rest }]) =>
        element("label", {}, label, element("input", { type: "number", required: "", name, ...rest })),
      );
      this.form = element(
        "form",
        { class: "stack" },
        element("div", { class: "prompting" }, element("label", {}, "Prompt", this.prompt), element("button", { class: "button-link main" }, "Write")),
        element("div", { class: "panes" }, this.here.node, this.held.node),
        element("div", { class: "asking" }, this.holdButton, another, ...fields),
      );
      this.form.oninput = () => this.clear("Press Write, or move the slider.");
      this.form.onsubmit = (event) => {
        event.preventDefault();
        this.clear();
        this.write();
      };
      this.prompt.onkeydown = ({ key, ctrlKey, metaKey }) => {
        if (key === "Enter" && (ctrlKey || metaKey)) this.form.requestSubmit();
      };
      node.append(this.form);
    }

    listPanes() {
      return [this.here, this.held].filter((pane) => pane.preference);
    }

    clear(state) {
      for (const pane of this.listPanes()) pane.clear(state);
    }

    // Brings both panes up to date with their preferences and the form.
    write() {
      if (!this.form.checkValidity()) return this.clear("Correct the numbers below, and press Write.");
      const numbers = [...new FormData(this.form)].map(([name, value]) => [name, Number(value)]);
      for (const pane of this.listPanes()) pane.write({ prompt: this.prompt.value, ...Object.fromEntries(numbers) });
    }

    move(preference) {
      this.here.preference = preference;
      this.write();
    }

    toggleHold() {
      if (this.held.preference) this.held.clear();
      this.held.preference = this.held.preference ? null : this.here.preference;
      this.held.node.hidden = !this.held.preference;
      this.holdButton.textContent = this.held.preference ? "Release the held one" : HOLD;
      this.write();
    }
  }

  // Creates the writer from the setup of panels/language.py.
  gmooar.startGeneration = (setup) =>
    gmooar.whenPresent("writing", (node) => {
      node.writer ??= new Writer(node, setup);
      gmooar.watchChoice("try", ({ preference }) => node.writer.move(preference));
    });
})();
