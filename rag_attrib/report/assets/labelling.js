// Labelling as the reader meets it: the buttons, and the guard's errors among the labels.
function labelView(row) {
  if (!labelled(row)) return null;
  const word = falselyRefused(row) ? "False refusal" : missed(row) ? "Miss" : labelOf(row) ? "Supported" : "Not supported";
  const title = `Labelled ${labelOf(row) ? "supported" : "not supported"} ${ownLabels.has(row.digest) ? "here" : "in the log"}`;
  return el("span", { class: `tag ${falselyRefused(row) || missed(row) ? "odd" : ""}`, title }, word);
}

function labelButtons(row) {
  // The second click of a double click would fall on the next answer, unseen.
  const button = (supported, word, key) => el("button", {
    class: "plain", "aria-pressed": String(labelOf(row) === supported), "aria-keyshortcuts": key,
    onclick: (event) => event.detail > 1 || labelAndMoveOn(row, supported),
  }, word, kbd(key));
  return canLabel(row) && el("div", { class: "buttons", role: "group", "aria-label": "Your label" },
    el("span", { class: "soft whose" }, labelled(row) && !ownLabels.has(row.digest) ? "The log's label" : "Your label"),
    button(true, "Supported", "s"), button(false, "Not supported", "u"),
    el("button", { class: "plain", disabled: !ownLabels.has(row.digest) && "", onclick: () => clearLabel(row) }, "Clear", kbd("x")));
}

function labelAndMoveOn(row, supported) {
  if (!canLabel(row)) return notify("No threshold changes this outcome, so it takes no label.");
  setLabel(row, supported);
  const wanted = (other) => canLabel(other) && !(view.order === "random" && labelled(other));
  const next = listed.slice(listed.indexOf(row) + 1).find(wanted);
  notify(el("bdi", {}, nameOf(row)), supported ? ": supported. " : ": not supported. ", next ? "" : "That was the last one. ",
    `${formatCount(randomOrder.filter(labelled).length)} done.`);
  if (next) openAnswer(next);
  else closeAnswer();
}

function clearLabel(row) {
  setLabel(row, undefined);
  draw();
}

function labelAtRandom() {
  const next = randomOrder.find((row) => !labelled(row));
  if (!next) return notify("Every answer that can take a label has one.");
  change({ order: "random", search: "", status: "", label: "", page: "" });
  openAnswer(next);
}

function downloadLabels() {
  const text = labelsFile();
  if (!text) return notify("There are no labels yet.");
  el("a", { href: URL.createObjectURL(new Blob([text], { type: "application/jsonl" })), download: "labels.jsonl" }).click();
}

async function loadLabels(input) {
  const [file] = input.files;
  try {
    const { taken, differing, unknown } = readLabelsFile(await file.text());
    notify(`Loaded ${counted(taken, "label")}.`, differing && ` Kept ${formatCount(differing)} of yours, where the file differs.`,
      unknown && ` ${formatCount(unknown)} more matched no answer here.`);
  } catch (error) {
    notify(`${file.name} is not a file of labels: ${error.message}`);
  }
  input.value = "";
  draw();
}

function setUpLabelling() {
  byId("labelling").hidden = !randomOrder.length;
  byId("random").addEventListener("click", labelAtRandom);
  byId("download").addEventListener("click", downloadLabels);
  byId("load").addEventListener("click", () => byId("labels-file").click());
  byId("labels-file").addEventListener("change", (event) => loadLabels(event.target));
}

// As `calibrate` counts them: a supported answer without claims can't be refused, and is left out.
function errorRates(name, sample) {
  const rate = (isError, among) => {
    const errors = among.filter(isError).length;
    return el("td", {}, `${formatCount(errors)} of ${formatCount(among.length)} `,
      among.length && el("span", { class: "soft" }, percent(errors, among.length)));
  };
  return el("tr", {}, el("th", { scope: "row" }, name),
    rate(falselyRefused, sample.filter((row) => labelOf(row) && judged(row))), rate(missed, sample.filter((row) => !labelOf(row))));
}

function drawDisputes() {
  const named = [...disputed.keys()].slice(0, 20).map((row, at) => [at && ", ", answerLink(row, {}, el("bdi", {}, nameOf(row)))]);
  function onclick() {
    for (const [row, supported] of disputed) setLabel(row, supported);
    draw();
  }
  fill(byId("disputed"), disputed.size && [`The file differs on ${counted(disputed.size, "answer")}, and your labels were kept: `, named,
    disputed.size > named.length ? ", … " : ". ", el("button", { class: "link", onclick }, "Use the file's")]);
}

function drawLabelling() {
  drawDisputes();
  const all = randomOrder.filter(labelled), fair = fairSample(), chosen = all.length - fair.length;
  byId("errors").hidden = !all.length;
  fill(byId("errors").tBodies[0], errorRates("All labels", all), chosen && fair.length && errorRates("Random", fair));
  byId("download").disabled = !all.length;
  fill(byId("progress"), `${formatCount(all.length)} of ${formatCount(randomOrder.length)} labelled. `,
    chosen ? `The random sample has ${formatCount(fair.length)} of them. ` : "", "Only a random sample gives fair rates.",
    !labelsAreKept && el("strong", { class: "odd" }, " They can't be kept here: download them before you leave."));
}
