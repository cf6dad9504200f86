// The counts of outcomes, and the threshold's slider over the spread of supports.
const BINS = 20;
const judgedRows = rows.filter(judged);
const checkedAt = [...new Set((judgedRows.length ? judgedRows : rows).map((row) => row.threshold))];
const withinScale = (level) => Math.max(0, Math.min(1, level));

const sizes = Object.fromEntries(Object.keys(OUTCOMES).map((outcome) => [outcome, 0]));
for (const row of rows) sizes[row.status]++;

function outcomeTile(outcome) {
  const onclick = () => change({ status: view.status === outcome ? "" : outcome, page: "" });
  return el("button", { class: "tile", "data-outcome": outcome, onclick }, el("strong", {}), el("span", { class: OUTCOMES[outcome].tone }));
}

// The words of the rows that it counts at this threshold.
function tileName(outcome) {
  const { word, tone } = OUTCOMES[outcome];
  if (outcome !== "ungrounded") return `${SIGNS[tone]} ${word}`;
  const now = new Set(judgedRows.filter((row) => outcomeOf(row) === outcome).map(fateOf));
  const named = now.size ? Object.keys(FATES).filter((fate) => now.has(fate)) : fates;
  return `${SIGNS[tone]} ${named.map((fate) => FATES[fate]).join(" / ") || word}`;
}

function setUpOverview() {
  const shown = ["grounded", "no_claims", ...Object.keys(OUTCOMES)].filter((outcome) => sizes[outcome] || outcome.endsWith("grounded"));
  fill(byId("outcomes"), [...new Set(shown)].map(outcomeTile));
  byId("threshold").addEventListener("input", (event) => change({ threshold: event.target.value }));
  byId("reset").addEventListener("click", () => {
    change({ threshold: "" });
    byId("threshold").focus();
  });
}

function drawOutcomes() {
  const grounded = judgedRows.filter((row) => outcomeOf(row) === "grounded").length;
  const counts = { ...sizes, grounded, ungrounded: judgedRows.length - grounded }, passed = grounded + sizes.no_claims;
  fill(byId("passed"), `${formatCount(passed)} of ${counted(rows.length, "answer")} passed `,
    el("span", { class: "soft" }, percent(passed, rows.length), view.threshold && ` at a threshold of ${formatThreshold(Number(view.threshold))}`));
  for (const tile of byId("outcomes").children) {
    tile.firstChild.textContent = formatCount(counts[tile.dataset.outcome]);
    tile.lastChild.textContent = tileName(tile.dataset.outcome);
    tile.setAttribute("aria-pressed", view.status === tile.dataset.outcome);
  }
}

function drawHistogram() {
  const bins = Array.from({ length: BINS }, () => ({ grounded: 0, ungrounded: 0 }));
  for (const row of judgedRows) bins[Math.min(BINS - 1, Math.floor(withinScale(row.level) * BINS))][outcomeOf(row)]++;
  const totals = bins.map((bin) => bin.grounded + bin.ungrounded), tallest = Math.max(1, ...totals);
  const bar = (count, tone) => count && el("i", { class: tone, style: `height:${100 * count / tallest}%` });
  byId("histogram").setAttribute("aria-label", `Answers in ${BINS} steps of support from 0 to 1: ${totals.join(", ")}`);
  fill(byId("histogram"), bins.map((bin, at) =>
    el("div", { title: `${counted(totals[at], "answer")} from ${(at / BINS).toFixed(2)} to ${((at + 1) / BINS).toFixed(2)}` },
      bar(bin.grounded, "good"), bar(bin.ungrounded, "bad"))));
}

function drawOverview() {
  const threshold = view.threshold ? Number(view.threshold) : checkedAt.at(-1) ?? 0.5;
  const held = judgedRows.filter((row) => row.level !== withinScale(row.level)).length;
  drawOutcomes();
  drawHistogram();
  byId("threshold").value = threshold;
  byId("threshold-value").textContent = view.threshold || checkedAt.length < 2 ? formatThreshold(threshold) : "as each was checked";
  byId("reset").hidden = !view.threshold;
  fill(byId("held"), held && `A wrong literal or the judge decided ${counted(held, "answer")}, which the slider doesn't move.`);
}
