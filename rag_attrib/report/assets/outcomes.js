// The answers, and what a threshold makes of them. A `level` is the highest threshold that something passes.
const { rows, sources } = JSON.parse(byId("data").textContent);
byId("data").remove();

// Every answer has exactly one of these. The list shows them in this order.
const OUTCOMES = {
  ungrounded: { word: "Refused", tone: "bad" },
  no_sources: { word: "No sources", tone: "bad" },
  error: { word: "Error", tone: "odd" },
  bad_row: { word: "Bad row", tone: "odd" },
  empty: { word: "Empty", tone: "odd" },
  unchecked: { word: "Unchecked", tone: "odd" },
  grounded: { word: "Grounded", tone: "good" },
  no_claims: { word: "No claims", tone: "good" },
};
const SIGNS = { good: "✓", bad: "✗", odd: "!" };
const FATES = { refused: "Refused", trimmed: "Trimmed", marked: "Marked", flagged: "Flagged", repaired: "Sent back" };

const fates = Object.keys(FATES).filter((fate) => rows.some((row) => row.status === "ungrounded" && row.fate === fate));

const nameOf = (row) => row.id ?? `Row ${row.row}`;
const judged = (row) => row.status === "grounded" || row.status === "ungrounded";
const thresholdOf = (row) => (view.threshold ? Number(view.threshold) : row.threshold);
const passes = (row, claim) => judged(row) && claim.level >= thresholdOf(row);
const flipped = (row, claim) => judged(row) && passes(row, claim) !== claim.level >= row.threshold;
// What the guard wrote holds only while every claim stands as it did in the check.
const asChecked = (row) => !row.claims.some((claim) => flipped(row, claim));
const weakest = (row) => row.claims.find((claim) => claim.level === row.level);

function outcomeOf(row) {
  if (!judged(row)) return row.status;
  return row.level >= thresholdOf(row) ? "grounded" : "ungrounded";
}

// Where the slider changed a claim, what became of the other answers tells the policy.
function fateOf(row) {
  if (row.fate && asChecked(row)) return row.fate;
  if (fates.length === 1 && fates[0] === "flagged") return "flagged";
  if (fates.includes("marked")) return "marked";
  return fates.includes("trimmed") && row.claims.some((claim) => passes(row, claim)) ? "trimmed" : "refused";
}

function statusView(row) {
  const outcome = outcomeOf(row), { word, tone } = OUTCOMES[outcome];
  return el("span", { class: `status ${tone}` }, `${SIGNS[tone]} ${outcome === "ungrounded" ? FATES[fateOf(row)] : word}`);
}

function formatThreshold(threshold) {
  const short = Number(threshold.toPrecision(4));
  return short === Number(short.toFixed(2)) ? short.toFixed(2) : String(short);
}

// With as many digits as it takes to stand on the right side of the threshold as that is printed.
function formatSupport(support, threshold) {
  const printed = formatThreshold(threshold), below = support < threshold;
  const candidates = [2, 3, 4, 5].map((digits) => support.toFixed(digits));
  return candidates.find((text) => Number(text) < Number(printed) === below) ?? (below ? `<${printed}` : printed);
}
