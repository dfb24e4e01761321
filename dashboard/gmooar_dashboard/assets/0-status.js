// Says that something on screen is not current, and why.
(() => {
  const { element } = gmooar;
  const stale = new Map();

  // An element is greyed out for as long as any owner lists it.
  gmooar.markStale = (owner, nodes) => {
    const before = stale.get(owner) ?? [];
    if (nodes.length) stale.set(owner, nodes);
    else stale.delete(owner);
    const marked = new Set([...stale.values()].flat());
    for (const node of [...before, ...nodes]) node.ariaBusy = marked.has(node) ? "true" : null;
  };

  gmooar.followers = (id) => [...document.querySelectorAll(`[data-follows~="${id}"]`)];

  const [connection, notice] = [element("div", { id: "connection", role: "status" }), element("div", { id: "notice" })];
  document.body.append(element("aside", { class: "banners", "aria-label": "Notices" }, connection, notice));

  gmooar.showConnection = (text = "") => connection.textContent !== text && (connection.textContent = text);

  gmooar.showNotice = (text) => {
    if (!text) return notice.replaceChildren();
    if (notice.firstChild?.textContent === text) return undefined;
    const close = element("button", { type: "button", "aria-label": "Close the notice" }, "×");
    close.onclick = () => notice.replaceChildren();
    return notice.replaceChildren(element("span", { role: "alert" }, text), close);
  };
})();
