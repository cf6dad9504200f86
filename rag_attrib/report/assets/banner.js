// An answer's verdict in words: what became of it, why, and what the guard shows in its place.
const REASONS = {
  no_claims: "The answer asserts nothing, so it passed with nothing to check.",
  empty: "The answer is blank. That never counts as a pass.",
};
const DONE = {
  flagged: "It was delivered as written.",
  marked: "It was delivered whole, with marks.",
  trimmed: "What they support was kept.",
  repaired: "The LLM was asked to mend it.",
};

const faultsOf = (row, claim) => (passes(row, claim) ? [] : claim.faults);

function objection(row, claim) {
  if (!judged(row)) return "has no source to rest on";
  if (flipped(row, claim)) return "is below the threshold";
  if (claim.by === "literals") return "has a wrong number, link or code";
  return claim.contradicted ? "is contradicted by the sources" : "is not stated in the sources";
}

function reasonOf(row) {
  if (!judged(row)) return REASONS[row.status] ?? [row.fate && (DONE[row.fate] ?? "It was refused."), row.reason].join(" ");
  const failed = row.claims.filter((claim) => !passes(row, claim)).length, all = row.claims.length;
  if (!failed) return "The sources support every claim.";
  return [`The sources don't support ${failed} of ${counted(all, "claim")}.`, asChecked(row) && DONE[row.fate],
    `Claim ${row.claims.indexOf(weakest(row)) + 1} ${objection(row, weakest(row))}.`].filter(Boolean).join(" ");
}

function bannerView(row) {
  const next = row.next && rows.find((other) => other.key === row.next);
  const then = row.status === "grounded" ? "passed" : "failed";
  return el("div", { id: "banner", class: OUTCOMES[outcomeOf(row)].tone },
    statusView(row), " ", el("span", {}, reasonOf(row), " ", next && answerLink(next, {}, "See the next attempt")),
    !asChecked(row) && el("span", { class: "soft" },
      ` That is at your threshold of ${formatThreshold(thresholdOf(row))}. It ${then} its check at ${formatThreshold(row.threshold)}. `,
      el("button", { class: "link", onclick: () => change({ threshold: "" }) }, "Show as checked")));
}

function shownView(row) {
  const section = (title, ...body) => el("div", { id: "shown" }, el("h3", {}, title), body);
  if (!asChecked(row)) {
    const fails = { flagged: "be flagged, and delivered as written", marked: "be delivered with marks" }[fateOf(row)];
    const result = outcomeOf(row) === "grounded" ? "be delivered whole" : fails ?? "not be delivered as written";
    return section("At your threshold", el("p", {}, `This answer would ${result}.`));
  }
  if (!row.text || row.fate === "repaired" || row.status === "empty") return null;
  const title = { audit: "What the guard would have shown", live: "What the guard delivered" }[row.origin];
  return section(title ?? "What the guard returns", el("div", { class: "text", dir: "auto" }, row.text));
}
