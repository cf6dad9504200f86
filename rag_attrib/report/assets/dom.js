// Building blocks. The scripts are joined into one, in the order that page.py gives.
"use strict";
const byId = (id) => document.getElementById(id);

// Strings become text nodes, never markup. Children that are false, null or empty are left out.
function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if ((value ?? false) !== false) node.setAttribute(name, value);
  }
  fill(node, children);
  if (attributes.dir === "auto" || tag === "bdi") direct(node);
  return node;
}

// Offsets count code points, as Python's do. Returns the runs of text over which the covering spans stay the same.
function runs(letters, spans, start = 0, end = letters.length) {
  const inside = spans.flatMap((span) => [span.start, span.end]).filter((edge) => edge > start && edge < end);
  const edges = [...new Set([start, end, ...inside])].sort((a, b) => a - b);
  return edges.slice(1).map((right, at) => ({
    text: letters.slice(edges[at], right).join(""),
    spans: spans.filter((span) => span.start < right && edges[at] < span.end),
  }));
}

// Scrolls `pane` alone, where scrollIntoView would also move a notebook around the frame.
function reveal(pane, node) {
  const outer = pane.getBoundingClientRect(), inner = node.getBoundingClientRect();
  if (inner.top >= outer.top + 4 && inner.bottom <= outer.bottom - 4) return;
  pane.scrollTop += inner.top - outer.top - Math.max(4, (outer.height - inner.height) / 2);
}

// One member of a group is its tab stop, and other keys move within it.
function makeTabStop(group, node) {
  for (const member of group) member.tabIndex = member === node ? 0 : -1;
}

let noticeTimer = 0;
function notify(...words) {
  fill(byId("notice"), words);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(byId("notice")), 4000);
}

const kbd = (key) => el("kbd", { "aria-hidden": "true" }, key);
const shade = (share) => `background:rgb(var(--heat) / ${(0.55 * Math.max(0, Math.min(1, share))).toFixed(2)})`;
const formatCount = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part, whole) => `${(part < whole ? Math.min(99.9, 100 * part / whole) : part && 100).toFixed(1)}%`;
