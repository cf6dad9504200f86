// The reader's labels: where they are kept, which of them are a fair sample, and their file.
const STORE = "rag-attrib:label:";
const ownLabels = new Map();
const disputed = new Map();  // a loaded file's labels, where the reader's own differ
let labelsAreKept = true;

// No threshold changes the other outcomes, and an answer without claims may still be a miss.
const canLabel = (row) => Boolean(row.digest) && (judged(row) || row.status === "no_claims");
const labelOf = (row) => (canLabel(row) ? ownLabels.get(row.digest) ?? row.logged : undefined);
const labelled = (row) => labelOf(row) !== undefined;
const falselyRefused = (row) => labelOf(row) === true && outcomeOf(row) === "ungrounded";
const missed = (row) => labelOf(row) === false && outcomeOf(row) !== "ungrounded";

// A digest owes nothing to the verdict, and gives every reader the same order.
const randomOrder = rows.filter(canLabel).sort((a, b) => (a.digest < b.digest ? -1 : 1));

// Past the first answer that was skipped, the reader chose what to label.
function fairSample() {
  const gap = randomOrder.findIndex((row) => !labelled(row));
  return gap < 0 ? randomOrder : randomOrder.slice(0, gap);
}

function inStorage(use) {
  try {
    use(localStorage);
  } catch {
    labelsAreKept = false;  // a notebook's frame, or a browser whose storage is off or full
  }
}

function restoreLabels() {
  inStorage((storage) => {
    ownLabels.clear();
    for (const [name, value] of Object.entries(storage)) {
      if (name.startsWith(STORE)) ownLabels.set(name.slice(STORE.length), value === "true");
    }
  });
}

// Each label is an item of its own, so two tabs never overwrite each other's. `undefined` removes it.
function setLabel(row, supported) {
  disputed.delete(row);
  if (supported === undefined) {
    ownLabels.delete(row.digest);
    inStorage((storage) => storage.removeItem(STORE + row.digest));
  } else {
    ownLabels.set(row.digest, supported);
    inStorage((storage) => storage.setItem(STORE + row.digest, supported));
  }
}

function labelsFile() {
  const fair = new Set(fairSample());
  const line = (row) => ({ key: row.key, id: row.id ?? null, supported: labelOf(row), random: fair.has(row) });
  return rows.filter(labelled).map((row) => `${JSON.stringify(line(row))}\n`).join("");
}

// Takes nothing from a file that has a broken line, and overwrites no label of the reader's.
function readLabelsFile(text) {
  const entries = text.split("\n").filter((line) => line.trim()).map((line) => JSON.parse(line));
  if (entries.some((entry) => typeof entry?.key !== "string" || typeof entry.supported !== "boolean")) {
    throw new Error('each line needs a "key", and "supported": true or false');
  }
  const byKey = new Map(randomOrder.map((row) => [row.key, row]));
  const given = new Map(entries.map((entry) => [entry.key, entry.supported])), counts = { taken: 0, differing: 0, unknown: 0 };
  for (const [key, supported] of given) {
    const row = byKey.get(key), kind = !row ? "unknown" : ownLabels.get(row.digest) === !supported ? "differing" : "taken";
    counts[kind]++;
    if (kind === "differing") disputed.set(row, supported);
    if (kind === "taken") setLabel(row, supported);
  }
  return counts;
}
