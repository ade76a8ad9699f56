// Building blocks. Everything that a router or a mesh is called goes into the page as a text node.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child != null));
  return made;
}

// Replaces an element's children without taking the keyboard's focus away. The child that has the focus
// stays in the page, and takes on the place and the contents of the new child with the same `key`.
export function fill(id, children) {
  const parent = byId(id),
    fresh = children.filter(Boolean),
    old = [...parent.children];
  if (old.length === fresh.length && fresh.every((child, at) => child.isEqualNode(old[at]))) return;
  const focused = old.find((child) => child === document.activeElement);
  const at = focused ? fresh.findIndex((child) => child.key === focused.key) : -1;
  if (at < 0) {
    parent.replaceChildren(...fresh);
    if (focused) Object.assign(parent, { tabIndex: -1 }).focus({ preventScroll: true });
    return;
  }
  for (const child of old) if (child !== focused) child.remove();
  for (const { name, value } of fresh[at].attributes) focused.setAttribute(name, value);
  focused.replaceChildren(...fresh[at].childNodes);
  focused.before(...fresh.slice(0, at));
  focused.after(...fresh.slice(at + 1));
}

export const small = (text) => element("small", {}, text);
export const bold = (text, className = "") => element("b", { className }, text);
export const fact = (term, ...values) =>
  element("div", {}, element("dt", {}, term), ...values.map((value) => element("dd", {}, value)));

// Two lines of two cells each. A row with an `href` leads there.
export const row = (properties, ...cells) =>
  element(
    properties.href ? "a" : "div",
    { className: "row", ...properties },
    ...cells.map((cell) => element("span", {}, cell)),
  );

export const button = (key, text, href, isCurrent = false) =>
  element("a", { className: "button", key, href, ariaCurrent: isCurrent }, text);

export function legendKey(text, colourName, shape = "") {
  const key = element("span", { className: `key ${shape}` }, text);
  key.style.setProperty("--key", `var(--${colourName})`);
  return key;
}

export function bar(share, colourName) {
  const filled = element("span");
  filled.style.width = `${Math.min(100, 100 * share)}%`;
  filled.style.background = `var(--${colourName})`;
  return element("div", { className: "bar" }, filled);
}

export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
