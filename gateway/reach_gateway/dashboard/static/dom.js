// Building elements. A string only ever becomes a text node, so nothing that users wrote can be markup.

const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;

// Marks that reorder text could make an approver read another value than the one that would run.
const visible = (text) => text.replace(REORDERING, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

export function fill(element, ...children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  element.replaceChildren(...present.map((child) => (child instanceof Node ? child : visible(String(child)))));
  return element;
}

/** h("a.small", {href: "#/"}, "text"). The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".").filter(Boolean);
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function icon(outline) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  path.setAttribute("d", outline);
  return fill(svg, path);
}
