// What every script shares. Dash loads the assets in the order of their names.
window.gmooar = {};

// Creates an HTML or SVG element. Children that are strings become text nodes, and never markup.
gmooar.element = (tag, attributes = {}, ...children) => {
  const svg = ["svg", "circle", "path", "text", "g"].includes(tag);
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
};

// Formats a preference for people, as in "0.25, 0.75".
gmooar.formatWeights = (weights) => weights.map((weight) => weight.toFixed(2)).join(", ");

// Calls `act` with the element of this id, waiting for up to `frames` frames: Dash can run a callback just before React
// has put its elements on the page.
gmooar.whenPresent = (id, act, frames = 120) => {
  const node = document.getElementById(id);
  if (node) act(node);
  else if (frames) requestAnimationFrame(() => gmooar.whenPresent(id, act, frames - 1));
};
