// A language model's text at the chosen preference, and beside it at one that is held. It only ever becomes text nodes.
(() => {
  const { element } = gmooar;
  const REST = 150; // ms after a move before its text is asked for
  const ENDINGS = { finished: "It ended the text itself.", "at the limit": "Cut off at the most tokens." };

  async function* pieces(response) {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", read; !(read = await reader.read()).done; ) {
      const lines = (rest + read.value).split("\n");
      rest = lines.pop();
      for (const line of lines) yield JSON.parse(line);
    }
  }

  class Pane {
    constructor(address, name) {
      Object.assign(this, { address, name, title: element("h3"), text: element("p", { class: "written" }) });
      this.state = element("p", { class: "hint", role: "status" });
      this.node = element("section", { "aria-label": name }, this.title, this.text, this.state);
    }

    // At once, so that no text stands under another preference's weights.
    clear(preference) {
      this.request?.abort();
      clearTimeout(this.timer);
      this.preference = preference;
      this.title.textContent = `${this.name}: ${gmooar.spell(preference)}`;
      this.text.replaceChildren();
      this.state.textContent = "";
    }

    write(preference, asked) {
      this.clear(preference);
      if (!asked) return;
      this.state.textContent = "Writing…";
      this.timer = setTimeout(async () => {
        const request = (this.request = new AbortController());
        const outcome = await this.stream({ ...asked, preference, stream: true }, request.signal).catch(() => null);
        if (!request.signal.aborted) this.state.textContent = outcome ?? "The connection was lost, so this is not all. Press Write again.";
      }, REST);
    }

    async stream(body, signal) {
      const headers = { "Content-Type": "application/json" };
      const response = await fetch(this.address, { method: "POST", headers, body: JSON.stringify(body), signal });
      if (response.status === 401) location.reload(); // into the sign-in page
      if (!response.ok) return `Nothing was written. ${await gmooar.causeOf(response)}`;
      // Read to the end of the response: one that is left open counts as cancelled at the next move.
      let outcome = null;
      for await (const { text, ended } of pieces(response)) {
        if (!this.node.isConnected) this.request.abort();
        if (signal.aborted) return null;
        this.text.append(text);
        if (ended) outcome = ENDINGS[ended];
      }
      return outcome;
    }
  }

  class Writer {
    constructor(node, { address, prompts, settings }) {
      const [here, held] = [new Pane(address, "At the slider"), new Pane(address, "Held")];
      const prompt = Object.assign(element("textarea", { rows: 3 }), { value: prompts[0] ?? "" });
      const button = (label, onclick) => Object.assign(element("button", { type: "button", class: "button-link" }, label), { onclick });
      const fields = Object.entries(settings).map(([name, { label, ...rest }]) =>
        element("label", {}, label, element("input", { type: "number", required: "", name, ...rest })),
      );
      let example = 0;
      const buttons = [
        element("button", { class: "button-link main" }, "Write"),
        button("Hold this preference", () => {
          if (!this.asked) form.requestSubmit();
          held.node.hidden = false;
          held.write(here.preference, this.asked);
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
        this.asked = { prompt: prompt.value, ...Object.fromEntries(numbers) };
        for (const pane of [here, held]) if (!pane.node.hidden) pane.write(pane.preference, this.asked);
      };
      prompt.onkeydown = ({ key, ctrlKey, metaKey }) => {
        if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
      };
      held.node.hidden = true;
      node.append(form, element("div", { class: "panes" }, here.node, held.node));
      this.move = (preference) => String(preference) !== String(here.preference) && here.write(preference, this.asked);
    }
  }

  gmooar.write = (setup) =>
    gmooar.whenPresent("writing", (node) => {
      node.writer ??= new Writer(node, setup);
      const choice = document.getElementById("explore-control").explorer?.choice;
      if (choice) node.writer.move(choice.preference);
    });
})();
