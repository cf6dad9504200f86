// The draft with its claims marked, and the card that explains the chosen one.
const DECIDERS = {
  literals: "These have to match the sources, whatever the threshold.",
  judge: "The judge decided this claim, so the slider doesn't move it.",
  gate: "A rule decided this claim, so the slider doesn't move it.",
};

// A claim that fails cites nothing, and has only a nearest sentence.
function evidenceOf(row, claim) {
  const places = passes(row, claim) ? claim.evidence : claim.evidence.slice(0, 1);
  return places.map(([source, start, end, more]) => ({ source, start, end, ...more, nearest: !passes(row, claim) }));
}

function claimText(row, claim, letters, tokens) {
  const spans = [
    ...tokens.map(([start, end, jsd]) => ({ start, end, jsd })),
    ...faultsOf(row, claim).map(([start, end]) => ({ start, end, fault: true })),
  ];
  return runs(letters, spans, claim.start, claim.end).map((run) => {
    const jsd = Math.max(0, ...run.spans.map((span) => span.jsd ?? 0)), fault = run.spans.some((span) => span.fault);
    if (!run.spans.length) return run.text;
    return el("span", { class: fault && "fault", style: shade(jsd / Math.LN2), title: jsd > 0 && `JSD ${jsd}` }, run.text);
  });
}

function draftView(row, letters, heat, choose) {
  const parts = [];
  let at = 0;
  row.claims.forEach((claim, index) => {
    function onkeydown(event) {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      choose(index);
    }
    parts.push(letters.slice(at, claim.start).join(""),
      el("span", { class: passes(row, claim) ? "claim" : "claim refused", role: "button", onclick: () => choose(index), onkeydown },
        claim.start < claim.end ? claimText(row, claim, letters, heat[claim.start]?.[0] ?? []) : "(withheld)"));
    at = Math.max(at, claim.end);
  });
  return el("div", { class: "text draft", dir: "auto" }, parts, letters.slice(at).join(""));
}

function supportView(row, claim) {
  if (!judged(row)) return null;
  if (claim.by) return el("p", { class: "soft" }, DECIDERS[claim.by]);
  const threshold = thresholdOf(row);
  return el("div", { class: "support soft" },
    el("span", {}, `Support ${formatSupport(claim.level, threshold)} against a threshold of ${formatThreshold(threshold)}`),
    el("span", { class: `meter ${passes(row, claim) ? "good" : "bad"}`, "aria-hidden": "true" },
      el("i", { style: `width:${100 * claim.level}%` }), el("b", { style: `left:${100 * threshold}%` })));
}

function quoteView(row, place, show) {
  const source = sources[row.sources[place.source]], markers = markersOf(row, place.source);
  const marker = markers.length === 1 ? markers[0] : markers.find((number) => number === place.reference);
  const names = [...new Set([source?.name, place.section])].filter(Boolean).map((name, at) => [at && " › ", el("bdi", {}, name)]);
  return el("div", { class: "evidence" },
    el("button", { class: source ? "quote lit" : "quote", onclick: show },
      el("span", { class: "clip soft" }, place.nearest ? "Nearest sentence" : "Evidence", (names.length || marker) && " in ", markerView(marker), names),
      el("span", { class: "words", dir: "auto" }, place.quote ?? [...source.text].slice(place.start, place.end).join(""))),
    webLink(place.url, "Open"));
}

function claimDetail(row, claim, letters, showEvidence) {
  const good = passes(row, claim), title = `Claim ${row.claims.indexOf(claim) + 1} of ${row.claims.length}`;
  const faults = faultsOf(row, claim).map(([start, end], at) => [at && ", ", el("bdi", { class: "fault" }, letters.slice(start, end).join(""))]);
  return [
    el("p", {}, el("strong", { class: good ? "good" : "bad" }, good ? `✓ ${title} is supported.` : `✗ ${title} ${objection(row, claim)}.`),
      faults.length && [" At fault: ", faults]),
    supportView(row, claim),
    evidenceOf(row, claim).map((place, at) => quoteView(row, place, () => showEvidence(at))),
  ];
}
