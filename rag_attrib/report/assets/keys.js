// The keyboard. Each entry has its keys, what the help says of it, and what it does, given the key's place among them.
const eitherWay = (move) => (at) => move(at % 2 ? -1 : 1);
const showKeys = () => byId("keys").showModal();

const LIST_KEYS = [
  [["j", "k"], "Next and previous answer; Enter opens it", eitherWay(stepRow)],
  [["ArrowRight", "ArrowLeft"], "Next and previous page", eitherWay(turnPage)],
  [["/"], "Search; Enter opens the first match", () => { byId("search").focus(); byId("search").select(); }],
  [["f"], "Filter by outcome", () => byId("outcomes").firstChild.focus()],
  [["t"], "The threshold's slider", () => byId("threshold").focus()],
];
const ANSWER_KEYS = [
  [["ArrowRight", "ArrowLeft"], "Next and previous claim", eitherWay(stepClaim)],
  [["e"], "The claim's next piece of evidence", nextEvidence],
];
if (hasList) {
  ANSWER_KEYS.push([["j", "k"], "Next and previous answer", eitherWay(stepAnswer)], [["Escape"], "Back to the list", closeAnswer]);
}
if (randomOrder.length) {
  const download = [["d"], "Download the labels", downloadLabels];
  LIST_KEYS.push([["r"], "Label a random sample", labelAtRandom], download);
  ANSWER_KEYS.push(
    [["s", "u"], "Label as supported or not, and move on", (at) => labelAndMoveOn(opened.row, at === 0)],
    [["x"], "Clear your label", () => clearLabel(opened.row)], download);
}
if (rows.some((row) => row.lens)) ANSWER_KEYS.push([["l"], "The lens", showLens]);

// On a keyboard of another script, a letter is known by its place.
function keyOf(event) {
  if (event.key.length > 1) return event.key;
  return /^Key/.test(event.code) && event.key > "~" ? event.code.at(-1).toLowerCase() : event.key.toLowerCase();
}

function searchAction(key) {
  if (key === "Enter" && listed.length) return () => openAnswer(listed[0]);
  return (key === "ArrowDown" || key === "Escape") && (() => stepRow(1));
}

function actionOf(key, target) {
  if (target.id === "search") return searchAction(key);
  if (target.matches("select") || (key.startsWith("Arrow") && target.matches("input, .layers"))) return null;
  if (key === "?") return showKeys;
  const wanted = (target.closest("#rows") && { ArrowDown: "j", ArrowUp: "k" }[key]) || key;
  const [keys, , action] = (opened ? ANSWER_KEYS : LIST_KEYS).find(([own]) => own.includes(wanted)) ?? [];
  return action && (() => action(keys.indexOf(wanted)));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || byId("keys").open) return;
  const key = keyOf(event), action = actionOf(key, event.target);
  if (!action) return;
  event.preventDefault();
  // A key that is held down may move, but must not label answers unseen.
  if (!event.repeat || /^([jk]|Arrow.*)$/.test(key)) action();
}

function setUpKeys() {
  const caps = { ArrowRight: "→", ArrowLeft: "←", Escape: "Esc" };
  const help = (title, entries) => [el("h3", {}, title),
    el("dl", {}, entries.map(([keys, words]) => [el("dt", {}, keys.map((key) => el("kbd", {}, caps[key] ?? key))), el("dd", {}, words)]))];
  byId("keys").prepend(el("div", {}, hasList && help("In the list", LIST_KEYS), help("In an answer", ANSWER_KEYS)));
  byId("show-keys").addEventListener("click", showKeys);
  document.addEventListener("keydown", onKey);
}
