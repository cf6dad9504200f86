function sourceView(source, index, claim) {
  const own = (places) => places.filter((place) => place && place[0] === index);
  const span = (place, more) => ({ start: place[1], end: place[2], ...more });
  const spans = !claim ? [] : [
    ...own(claim.cited).map((place) => span(place, { tag: `evidence ${claim.cited.indexOf(place) + 1}` })),
    ...own([claim.nearest]).map((place) => span(place, { tag: "nearest" })),
    ...own(claim.scores).map((place) => span(place, { score: place[3] })),
  ];
  const body = runs([...texts[source.text]], spans).map((run) => {
    const tagged = run.spans.find((s) => s.tag), scored = run.spans.find((s) => s.score);
    const title = scored ? `Score ${scored.score}` : null;
    if (tagged) return el("mark", { class: tagged.tag === "nearest" && "nearest", "data-tag": tagged.tag, title }, run.text);
    return scored ? el("span", { class: "scored", title }, run.text) : run.text;
  });
  const name = el("bdi", {}, source.name || `Source ${index + 1}`);
  const link = /^https?:\/\//i.test(source.url || "") && el("a", { href: source.url, target: "_blank", rel: "noopener noreferrer" }, name);
  return [el("h4", {}, link || name, source.page ? `, p. ${source.page}` : ""), el("div", { class: "text", dir: "auto" }, body)];
}

function claimDetail(row, claim, letters, threshold) {
  const passes = claim.support >= threshold && judged(row);
  const quote = ([source, start, end]) => el("blockquote", { dir: "auto" }, [...texts[row.sources[source].text]].slice(start, end).join(""));
  const faults = claim.faults.flatMap(([start, end], at) => [at ? ", " : "", el("bdi", { class: "fault" }, letters.slice(start, end).join(""))]);
  return [
    el("h3", {}, `Claim ${row.claims.indexOf(claim) + 1} of ${row.claims.length}`),
    el("p", {}, el("span", { class: `status ${passes ? "good" : "bad"}` }, passes ? "✓ Supported" : claim.contradicted ? "✗ Unsupported (contradicted)" : "✗ Unsupported"),
      `: support ${claim.support.toFixed(2)} against a threshold of ${threshold.toFixed(2)}`),
    el("div", { class: `meter ${passes ? "good" : "bad"}`, "aria-hidden": "true" },
      el("i", { style: `width:${100 * claim.support}%` }), el("b", { style: `left:${100 * threshold}%` })),
    ...(faults.length ? [el("p", {}, "Words at fault: ", faults)] : []),
    ...(claim.nearest ? [el("p", { class: "soft" }, "Nearest source sentence"), quote(claim.nearest)] : claim.cited.map(quote)),
  ];
}

function claimText(claim, letters) {
  const spans = [
    ...claim.tokens.map(([start, end, jsd]) => ({ start, end, jsd })),
    ...claim.faults.map(([start, end]) => ({ start, end, fault: true })),
  ];
  return runs(letters, spans, claim.start, claim.end).map((run) => {
    const jsd = Math.max(0, ...run.spans.map((span) => span.jsd || 0));
    const fault = run.spans.some((span) => span.fault);
    return el("span", { class: fault && "fault", style: shade(jsd / Math.LN2), title: `JSD ${jsd}` }, run.text);
  });
}

function showAnswer(row, threshold, navigation) {
  const letters = [...row.answer];
  const detail = el("div", { class: "card", id: "detail", "aria-live": "polite" });
  const sources = el("div", { class: "card sources", tabindex: 0, role: "group", "aria-label": "Sources" });

  function choose(index) {
    const claim = row.claims[index];
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === index));
    detail.hidden = !claim;
    if (claim) detail.replaceChildren(...claimDetail(row, claim, letters, threshold));
    sources.replaceChildren(el("h3", {}, row.sources.length ? "Sources" : "No sources"),
      ...row.sources.flatMap((source, at) => sourceView(source, at, claim)));
    const best = sources.querySelector('mark[data-tag="evidence 1"], mark.nearest');
    if (best) sources.scrollTop += best.getBoundingClientRect().top - sources.getBoundingClientRect().top - sources.clientHeight / 3;
  }

  function onKey(event, index) {
    const step = { Enter: 0, " ": 0, ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    if (!buttons[index + step]) return;
    event.preventDefault();
    buttons[index + step].focus();
    choose(index + step);
  }

  const buttons = row.claims.map((claim, index) => el("span", {
    class: claim.support < threshold || !judged(row) ? "claim refused" : "claim", role: "button", tabindex: 0,
    onclick: () => choose(index), onkeydown: (event) => onKey(event, index),
  }, claimText(claim, letters)));
  const draft = runs(letters, row.claims).map((run) => (run.spans.length ? buttons[row.claims.indexOf(run.spans[0])] : run.text));
  const how = row.how && `${row.how.method} on ${row.how.model}, ${row.how.path}, ${row.how.exact ? "exact" : "approximate"}`;
  const view = document.getElementById("answer");
  view.replaceChildren(
    navigation || "",
    el("h2", { tabindex: -1, dir: "auto" }, row.question || row.label),
    el("p", {}, status(row, threshold), " ", el("span", { class: "soft" }, el("bdi", {}, row.label), " · ", how || row.reason || "")),
    el("div", { class: "columns" },
      el("div", {},
        el("div", { class: "card" }, el("h3", {}, "Answer"), el("div", { class: "text draft", dir: "auto" }, draft),
          buttons.length > 0 && el("p", { class: "soft" }, "Choose a claim by click, or with Tab and the arrow keys. Stronger shading is higher JSD: the sources changed that token's prediction more. In the sources, dots underline other sentences that moved it.")),
        detail,
        el("div", { class: "card" }, el("h3", {}, "What the user was shown"), el("div", { class: "text", dir: "auto" }, row.text))),
      sources),
    ...(row.lens ? lensView(row.lens) : []));
  view.hidden = false;
  choose(row.claims.findIndex((claim) => claim.support === row.support));
}
