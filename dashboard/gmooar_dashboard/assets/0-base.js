// What every script shares. Dash loads the assets in the order of their names.
window.gmooar = {};

gmooar.element = (tag, attributes = {}, ...children) => {
  const svg = ["svg", "circle", "path", "text", "g"].includes(tag);
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
};

gmooar.spell = (weights) => weights.map((weight) => weight.toFixed(2)).join(", ");

// Dash can run a callback just before React has put its elements on the page.
gmooar.whenPresent = (id, act, frames = 120) => {
  const node = document.getElementById(id);
  if (node) act(node);
  else if (frames) requestAnimationFrame(() => gmooar.whenPresent(id, act, frames - 1));
};
