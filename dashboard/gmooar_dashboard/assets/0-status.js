// Says that something on screen is not current, and why.
(() => {
  const { element } = gmooar;
  const stale = new Map();

  // Sets the elements that `owner` greys out. An element stays grey for as long as any owner lists it.
  gmooar.markStale = (owner, nodes) => {
    const before = stale.get(owner) ?? [];
    if (nodes.length) stale.set(owner, nodes);
    else stale.delete(owner);
    const marked = new Set([...stale.values()].flat());
    for (const node of [...before, ...nodes]) node.ariaBusy = marked.has(node) ? "true" : null;
  };

  // Finds the elements that name this id in `follows` of components.py.
  gmooar.findFollowers = (id) => [...document.querySelectorAll(`[data-follows~="${id}"]`)];

  const connection = element("div", { id: "connection", role: "status" });
  const notice = element("div", { id: "notice" });
  document.body.append(element("aside", { class: "banners", "aria-label": "Notices" }, connection, notice));

  // Shows the banner about the connection, or hides it if there is no text.
  gmooar.showConnection = (text = "") => {
    if (connection.textContent !== text) connection.textContent = text;
  };

  // Shows a notice that can be closed, or removes it if there is no text.
  gmooar.showNotice = (text) => {
    if (!text) return notice.replaceChildren();
    if (notice.firstChild?.textContent === text) return undefined;
    const close = element("button", { type: "button", "aria-label": "Close the notice" }, "×");
    close.onclick = () => notice.replaceChildren();
    return notice.replaceChildren(element("span", { role: "alert" }, text), close);
  };
})();
