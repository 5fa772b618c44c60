// Elements are made from values, never from markup, so an API's text stays text.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */

const SVG = new Set(["svg", "rect"]);

/**
 * @param {string} tag
 * @param {Record<string, string | number | false | null | undefined>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value || value === 0) element.setAttribute(name, String(value));
  }
  for (const child of children.flat(2)) {
    if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/**
 * Makes `shown` like `wanted` in place, which keeps the focus, a selection, what is typed and what is open.
 * @param {Element} shown
 * @param {Element} wanted
 */
export function update(shown, wanted) {
  const keyOf = (/** @type {Node} */ node) =>
    `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
  const unused = [...shown.childNodes];
  const pairs = [...wanted.childNodes].map((node) => {
    const at = unused.findIndex((old) => keyOf(old) === keyOf(node));
    return [at < 0 ? node : unused.splice(at, 1)[0], node];
  });
  unused.forEach((node) => node.remove());
  pairs.forEach(([old, node], index) => {
    if (shown.childNodes[index] !== old) shown.insertBefore(old, shown.childNodes[index] ?? null);
    if (old === node) return;
    if (old instanceof Element && node instanceof Element) {
      copyAttributes(old, node);
      update(old, node);
    } else if (old.nodeValue !== node.nodeValue) {
      old.nodeValue = node.nodeValue;
    }
  });
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function copyAttributes(shown, wanted) {
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || shown.getAttribute(name) === value) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}
