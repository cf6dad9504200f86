"use strict";
const { rows, texts } = JSON.parse(document.getElementById("data").textContent);

// Strings become text nodes, never markup.
function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child !== null && child !== false) node.append(child);
  return node;
}

// Offsets count code points, as Python's do. Returns the runs of text over which the covering spans stay the same.
function runs(letters, spans, start = 0, end = letters.length) {
  const inside = spans.flatMap((span) => [span.start, span.end]).filter((edge) => edge > start && edge < end);
  const edges = [...new Set([start, end, ...inside])].sort((a, b) => a - b);
  return edges.slice(1).map((right, at) => ({
    start: edges[at],
    text: letters.slice(edges[at], right).join(""),
    spans: spans.filter((span) => span.start < right && edges[at] < span.end),
  }));
}

const shade = (share) => `background:rgb(var(--heat) / ${(0.55 * Math.max(0, Math.min(1, share))).toFixed(2)})`;
const judged = (row) => row.status === "grounded" || row.status === "ungrounded";
const refusedAt = (row, threshold) => (judged(row) ? row.support < threshold : row.status !== "no_claims");

function status(row, threshold) {
  const refused = refusedAt(row, threshold);
  const word = { no_claims: "No claims", no_sources: "No sources", error: "Error" }[row.status];
  const label = `${refused ? "✗" : "✓"} ${word || (refused ? "Refused" : "Grounded")}`;
  return el("span", { class: `status ${refused ? "bad" : "good"}` }, label);
}
