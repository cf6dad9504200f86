// The sources, with the chosen claim's evidence lit. The only numbers here are those of the answer's markers.
const markersOf = (row, index) => (asChecked(row) && row.markers[index]) || [];
const markerView = (number) => number && el("span", { class: "marker" }, `[${number}]`);
const webLink = (url, ...words) => /^https?:\/\//i.test(url ?? "") && el("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, words);

// Nothing is written into the text, since a label there would reorder a line that runs from right to left.
function sourceText(text, spans) {
  if (!spans.length) return text;
  return runs([...text], spans).map((run) => {
    const lit = run.spans.find((span) => "rank" in span), scored = run.spans.find((span) => span.score);
    const title = scored && `Score ${scored.score}`;
    if (lit) return el("mark", { class: lit.nearest && "nearest", "data-rank": lit.rank, title }, run.text);
    return scored ? el("span", { class: "scored", title }, run.text) : run.text;
  });
}

function sourceView(row, index, spans) {
  const source = sources[row.sources[index]];
  const name = el("bdi", {}, source.name || source.url || "Untitled source");
  const notes = [source.page && `p. ${source.page}`, source.kind, source.id].filter(Boolean);
  return el("div", { class: "source" },
    el("h4", {}, markersOf(row, index).map(markerView), webLink(source.url, name) || name, notes.map((note) => el("span", { class: "soft" }, " · ", el("bdi", {}, note)))),
    source.header && el("div", { class: "text soft", dir: "auto" }, source.header),
    el("div", { class: "text", dir: "auto" }, sourceText(source.text, spans.filter((span) => span.source === index))));
}

// Cited sources come first, in the order of their markers, and the rest as they were given.
function sourcesView(row, evidence, scores) {
  const spans = [
    ...evidence.map((place, rank) => ({ ...place, rank })),
    ...scores.map(([source, start, end, score]) => ({ source, start, end, score })),
  ];
  const places = row.sources.map((_, index) => markersOf(row, index)[0] ?? Number.MAX_SAFE_INTEGER);
  const order = [...places.keys()].sort((a, b) => places[a] - places[b]);
  return [el("h3", {}, order.length ? "Sources" : "This record has no sources"), order.map((index) => sourceView(row, index, spans))];
}
