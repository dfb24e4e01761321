// A language model's text at the chosen preference, and beside it at one that is held. It only ever becomes text nodes.
(() => {
  const { element } = gmooar;
  const DEBOUNCE = 150; // ms after a move before its text is asked for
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

    // Cancels the request and empties the pane at once, so that no text stands under another preference's weights.
    clear(preference) {
      this.request?.abort();
      clearTimeout(this.timer);
      this.preference = preference;
      this.title.textContent = `${this.name}: ${gmooar.formatWeights(preference)}`;
      this.text.replaceChildren();
      this.state.textContent = "";
    }

    // Generates the text at a preference. Without `settings`, which hold the prompt, the pane only takes the
    // preference.
    write(preference, settings) {
      this.clear(preference);
      if (!settings) return;
      this.state.textContent = "Writing…";
      this.timer = setTimeout(async () => {
        const request = (this.request = new AbortController());
        const outcome = await this.stream({ ...settings, preference, stream: true }, request.signal).catch(() => null);
        if (!request.signal.aborted) this.state.textContent = outcome ?? "The connection was lost, so this is not all. Press Write again.";
      }, DEBOUNCE);
    }

    // Appends the text as it arrives. Returns the status to show, or null if the response ended too soon.
    async stream(body, signal) {
      const headers = { "Content-Type": "application/json" };
      const response = await fetch(this.address, { method: "POST", headers, body: JSON.stringify(body), signal });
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

  // The prompt's form and the two panes. The explorer calls `move(preference)`.
  class Writer {
    constructor(node, { address, prompts, settings }) {
      const here = new Pane(address, "At the slider");
      const held = new Pane(address, "Held");
      const prompt = Object.assign(element("textarea", { rows: 3 }), { value: prompts[0] ?? "" });
      const button = (label, onclick) => Object.assign(element("button", { type: "button", class: "button-link" }, label), { onclick });
      const fields = Object.entries(settings).map(([name, { label, ...rest }]) =>
        element("label", {}, label, element("input", { type: "number", required: "", name, ...rest })),
      );
      let example = 0;
      const buttons = [
        element("button", { class: "button-link main" }, "Write"),
        button("Hold this preference", () => {
          if (!this.settings) form.requestSubmit();
          held.node.hidden = false;
          held.write(here.preference, this.settings);
        }),
        button("Another held-out prompt", () => {
          prompt.value = prompts[++example % prompts.length];
          form.requestSubmit();
        }),
      ].slice(0, prompts.length > 1 ? 3 : 2);
      const form = element("form", { class: "stack" }, element("label", {}, "Prompt", prompt), element("div", { class: "asking" }, ...buttons, ...fields));
      form.onsubmit = (event) => {
        event.preventDefault();
        const numbers = [...new FormData(form)].map(([name, value]) => [name, Number(value)]);
        this.settings = { prompt: prompt.value, ...Object.fromEntries(numbers) };
        for (const pane of [here, held]) if (!pane.node.hidden) pane.write(pane.preference, this.settings);
      };
      prompt.onkeydown = ({ key, ctrlKey, metaKey }) => {
        if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
      };
      held.node.hidden = true;
      node.append(form, element("div", { class: "panes" }, here.node, held.node));
      this.move = (preference) => {
        if (String(preference) !== String(here.preference)) here.write(preference, this.settings);
      };
    }
  }

  // Creates the writer from the setup of panels/language.py.
  gmooar.startGeneration = (setup) =>
    gmooar.whenPresent("writing", (node) => {
      node.writer ??= new Writer(node, setup);
      const choice = document.getElementById("explore-control").explorer?.choice;
      if (choice) node.writer.move(choice.preference);
    });
})();
