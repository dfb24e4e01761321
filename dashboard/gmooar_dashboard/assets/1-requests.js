// Wraps `fetch` for Dash's requests. By itself, Dash drops one that fails, and the page goes on showing the last answer.
//
// A query is retried until it is answered, replaced by a newer one, or its page is left; meanwhile what it fills is
// marked stale. A press, such as a click or a dropped file, is tried for a few seconds, and then a notice says so.
(() => {
  const RETRY_DELAYS = [250, 500, 1000, 2000, 2000]; // ms between tries; a query repeats the last
  const SLOW_POLL = 3000; // ms before what a poll fills counts as stale
  const TIMEOUTS = { poll: 10_000, query: 60_000 }; // ms before silence counts as a lost connection
  const SLOW_UPLOAD = 20; // bytes a ms
  const PRESSES = ["n_clicks", "n_submit", "submit_n_clicks", "contents"];
  const PAGE = "_pages_content";
  const nativeFetch = fetch.bind(window);
  const calls = new Map(); // the newest of each callback on this page, unless it was answered

  // Shows the connection banner while any call is failing.
  const showFailures = () => {
    const failing = [...calls.values()].find((call) => call.failure !== undefined);
    gmooar.showConnection(failing && `Reconnecting… ${failing.failure} What is greyed out is not current.`);
  };

  // Drops a call, with its notice and its greying out.
  const forget = (key) => {
    if (calls.get(key)?.refused) gmooar.showNotice(null);
    calls.delete(key);
    gmooar.markStale(key, []);
    showFailures();
  };

  const leavePage = () => {
    for (const key of calls.keys()) forget(key);
    gmooar.showNotice(null);
  };

  const toSentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/[^.?]$/, "$&.");

  // Reads an error response of the server as a sentence.
  gmooar.readErrorMessage = async (response) => {
    const { detail } = await response.json().catch(() => ({}));
    const message = Array.isArray(detail) ? detail.map(({ msg }) => msg).join("; ") : detail;
    return toSentence(message ?? `The server answered with error ${response.status}`);
  };

  // Sends a request once. Returns its `response`, read whole, or a `failure`, which may pass, or a `refusal`, which
  // will not.
  const attempt = async (call, url, options) => {
    let response, body;
    try {
      response = await nativeFetch(url, { ...options, signal: call.timeout && AbortSignal.timeout(Math.ceil(call.timeout)) });
      body = await response.blob();
    } catch (error) {
      if (error.name === "TimeoutError") call.timeout *= 2; // the answer may just be slow
      return { failure: "The server does not answer." };
    }
    if (response.status === 401) return new Promise(() => location.reload()); // into the sign-in page
    if (response.ok) {
      const refusal = JSON.parse(response.headers.get("Gmooar-Refusal"));
      return refusal ? { refusal } : { response: new Response(response.status === 204 ? null : body, response) };
    }
    const cause = await gmooar.readErrorMessage(new Response(body, response));
    const isFinal = response.status < 500 && !response.headers.has("Retry-After");
    return isFinal ? { refusal: cause } : { failure: cause };
  };

  // Sends a request with retries. Returns the response, or nothing if it was refused, given up or replaced.
  const request = async (call, url, options) => {
    const { key, kind } = call;
    const earlier = calls.get(key);
    // The notice about a press stands until the next one.
    if (earlier?.refused && earlier.kind === "press" && kind !== "press") earlier.refused = false;
    const timeout = kind in TIMEOUTS ? TIMEOUTS[kind] + (options?.body?.length ?? 0) / SLOW_UPLOAD : undefined;
    calls.set(key, Object.assign(call, { failure: earlier?.failure, refused: earlier?.refused, timeout }));
    const current = () => calls.get(key) === call;
    const markStale = () => current() && gmooar.markStale(key, call.fills?.() ?? []);
    if (kind === "poll") setTimeout(markStale, SLOW_POLL);
    else markStale();
    for (let tries = 0; ; tries++) {
      const { response, refusal, failure } = await attempt(call, url, options);
      if (!current()) return call.outlivesPage ? response : undefined;
      if (response) {
        if (call.leaves) leavePage();
        forget(key);
        return response;
      }
      markStale();
      if (refusal || (kind === "press" && tries === RETRY_DELAYS.length)) {
        Object.assign(call, { failure: undefined, refused: true });
        if (kind === "press") gmooar.markStale(key, []);
        showFailures();
        gmooar.showNotice(refusal ? toSentence(refusal) : `${failure} What you asked for may not have been done: try again.`);
        return call.onRefusal?.();
      }
      call.failure = failure;
      showFailures();
      await new Promise((resume) => setTimeout(resume, RETRY_DELAYS[tries] ?? RETRY_DELAYS.at(-1)));
      if (!current()) return undefined;
    }
  };

  // Describes a Dash callback's request: its `key`, its `kind`, whether it `leaves` the page, and the elements that it
  // `fills`.
  const describeCall = ({ output, outputs, inputs, changedPropIds }) => {
    const changed = inputs.flat().filter(({ property, value }) => value && changedPropIds.some((id) => id.endsWith(`.${property}`)));
    const by = (...properties) => changed.filter(({ property }) => properties.includes(property));
    const single = [outputs ?? []].flat().filter(({ id }) => id);
    const named = single.filter(({ id }) => typeof id === "string");
    const leaves = named.some(({ id }) => id === PAGE);
    const own = ({ id, property }) => (property.startsWith("children") && document.getElementById(id)) || [];
    let kind = "query";
    if (by(...PRESSES).length) kind = "press";
    else if (by("n_intervals").length) kind = "poll";
    return {
      key: JSON.stringify([output, single]),
      kind,
      leaves,
      fills: () => [...named.flatMap(own).map((node) => node.closest(".card") ?? node), ...named.flatMap(({ id }) => gmooar.findFollowers(id))],
      // Or dropping the same file again would be no change.
      onRefusal: () => by("contents").forEach(({ id }) => dash_clientside.set_props(id, { contents: null })),
    };
  };

  window.fetch = async (url, options) => {
    if (!String(url).startsWith("/_dash-")) return nativeFetch(url, options);
    const call = options?.body ? describeCall(JSON.parse(options.body)) : { key: url, kind: "query" };
    return (await request(call, url, options)) ?? new Response(null, { status: 204 }); // to Dash, "no update"
  };

  // Downloads too, so that one that fails says why, and the link's own name for the file counts.
  addEventListener("click", async (event) => {
    const link = event.target.closest?.("a[download][href^='/']");
    if (!link) return;
    event.preventDefault();
    const { href, download } = link;
    const response = await request({ key: href, kind: "press", fills: () => [link], outlivesPage: true }, href);
    if (!response) return;
    const file = URL.createObjectURL(await response.blob());
    gmooar.element("a", { href: file, download }).click();
    setTimeout(() => URL.revokeObjectURL(file), 60_000);
  });
})();
