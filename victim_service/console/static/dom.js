// Strings only ever become text nodes, so names and inputs cannot turn into markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child != null));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves equal nodes alone, so that a refresh does not swallow a click or drop the focus.
function patch(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(child.cloneNode())) patch(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

export const byId = (id) => document.getElementById(id);

export function show(id, ...children) {
  patch(byId(id), [...html("div", {}, ...children).childNodes]);
}

export const number = (value, digits = 0) =>
  value == null ? "–" : value.toLocaleString("en", { maximumFractionDigits: digits });

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return html("p", { class: "muted" }, whenEmpty);
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, html("thead", {}, row("th", headings)), html("tbody", {}, ...rows.map((cells) => row("td", cells))));
}

export const moment = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });

// Names that differ only in spacing or in unseen characters must not look the same.
export const visible = (name) => name.replace(/^ +| +$| {2,}|(?! )[\p{Z}\p{C}]/gu, (unseen) => "␣".repeat([...unseen].length));

export const button = (text, data, isDisabled = false) =>
  html("button", { ...Object.fromEntries(Object.entries(data).map(([name, value]) => [`data-${name}`, value])), ...(isDisabled && { disabled: "" }) }, text);
