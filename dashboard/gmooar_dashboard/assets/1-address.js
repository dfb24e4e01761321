// The address holds what a person chose or typed, so that it survives a reload, Back and signing in, and can be shared.
(() => {
  const LONGEST = 7000; // proxies refuse a request line of 8 KB

  // Writes `values` into the query string, on top of `kept`. An empty value removes its name, and a list or an object
  // is written as JSON.
  gmooar.remember = (values, kept = location.search) => {
    if (document.getElementById("_pages_content").ariaBusy) return; // the address is already the next page's
    const query = new URLSearchParams(kept);
    for (const [name, value] of Object.entries(values)) {
      if ([undefined, null, ""].includes(value)) query.delete(name);
      else query.set(name, typeof value === "object" ? JSON.stringify(value) : value);
    }
    const search = query.size ? `?${query}`.replaceAll("%2F", "/").replaceAll("%2C", ",") : "";
    if (search !== location.search) history.replaceState(history.state, "", location.pathname + (search.length > LONGEST ? "" : search));
  };

  // Dash's router does not see those changes, so it would take a link or Back for staying put.
  for (const type of ["popstate", "_dashprivate_pushstate"]) {
    addEventListener(type, () => dash_clientside.set_props("navigated", { data: performance.now() }));
  }
})();
