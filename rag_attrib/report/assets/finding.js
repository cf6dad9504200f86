// Which answers the list holds, and in what order.
const LABEL_FILTERS = {
  "": { word: "Any label", keeps: () => true },
  none: { word: "Unlabelled", keeps: (row) => canLabel(row) && !labelled(row) },
  supported: { word: "Supported", keeps: (row) => labelOf(row) === true },
  unsupported: { word: "Not supported", keeps: (row) => labelOf(row) === false },
  false_refusal: { word: "False refusals", keeps: falselyRefused },
  miss: { word: "Misses", keeps: missed },
};

const ORDERS = {
  "": { word: "Weakest first", rows: weakestFirst },
  logged: { word: "As logged", rows: () => rows },
  random: { word: "Random order", rows: () => [...randomOrder, ...rows.filter((row) => !canLabel(row))] },
};

const byLevel = [...rows].sort((a, b) => a.level - b.level);

function weakestFirst() {
  const groups = Object.fromEntries(Object.keys(OUTCOMES).map((outcome) => [outcome, []]));
  for (const row of byLevel) groups[outcomeOf(row)].push(row);
  return [].concat(...Object.values(groups));
}

// Case, accents, vowel points and the shape of a quotation mark or a dash make no difference to a search.
const folded = (text) => text.replace(/[\p{Quotation_Mark}´`ʼʻ′]/gu, "'").normalize("NFKD").replace(/[\p{Mn}\p{Cf}]/gu, "")
  .replace(/\p{Dash}/gu, "-").toLowerCase().replaceAll("ς", "σ");

// A short word or number turns up in a random id by chance, so only a long one is looked for there.
const RANDOM_ID = /\b[\da-f]{8}[\da-f-]{4,}\b/g, LONG_WORD = 6;

function hasWord(row, word) {
  const { Run, Thread, Metadata } = row.about;
  row.ids ??= folded([nameOf(row), Run, Thread, Metadata].join("\n"));
  row.words ??= folded(`${row.question}\n${row.answer || (row.reason ?? "")}\n`) + row.ids.replace(RANDOM_ID, "\n");
  return row.words.includes(word) || (word.length >= LONG_WORD && (row.ids.includes(word) || row.key === word));
}

// Those with every word of the search. An answer whose id is the search comes first.
function searched(candidates) {
  const search = view.search.trim(), words = folded(search).split(/\s+/);
  if (!search) return candidates;
  const found = candidates.filter((row) => words.every((word) => hasWord(row, word)));
  const named = (row) => nameOf(row) === search;
  return [...found.filter(named), ...found.filter((row) => !named(row))];
}

function findRows() {
  const { keeps } = LABEL_FILTERS[view.label];
  return searched(ORDERS[view.order].rows().filter((row) => (!view.status || outcomeOf(row) === view.status) && keeps(row)));
}
