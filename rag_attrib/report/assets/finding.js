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

// Case, accents and vowel points make no difference to a search.
const folded = (text) => text.normalize("NFKD").replace(/\p{Mn}/gu, "").toLowerCase().replaceAll("ς", "σ");

function wordsOf(row) {
  const { Run, Thread, Metadata } = row.about;
  return row.words ??= folded([nameOf(row), row.key, row.question, row.answer || row.reason, Run, Thread, Metadata].join("\n"));
}

// Those with every word of the search. An answer whose id is the search comes first.
function searched(candidates) {
  const search = view.search.trim(), words = folded(search).split(/\s+/);
  if (!search) return candidates;
  const found = candidates.filter((row) => words.every((word) => wordsOf(row).includes(word)));
  const named = (row) => nameOf(row) === search || row.key === search;
  return [...found.filter(named), ...found.filter((row) => !named(row))];
}

function findRows() {
  const { keeps } = LABEL_FILTERS[view.label];
  return searched(ORDERS[view.order].rows().filter((row) => (!view.status || outcomeOf(row) === view.status) && keeps(row)));
}
