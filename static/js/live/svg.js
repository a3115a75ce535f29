// SVG element helpers.

/** Sets attributes on `node` and returns it. Numbers are rounded to two decimals. */
export function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, typeof value === "number" ? Number(value.toFixed(2)) : value);
  }
  return node;
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  node.append(...children);
  return setAttributes(node, attributes);
}

export const formatPoint = (x, y) => `${x.toFixed(1)},${y.toFixed(1)}`;
