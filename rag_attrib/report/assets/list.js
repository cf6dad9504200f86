// The list of answers, a page at a time, with its search and filters.
const PAGE = 50;
// It stays as it is while an answer is open, so that labelling one doesn't shift the rest.
let listed = [];
let cursor = 0;

const lastPage = () => Math.max(0, Math.ceil(listed.length / PAGE) - 1);
const pageStart = () => PAGE * Math.max(0, Math.min(lastPage(), (parseInt(view.page) || 1) - 1));
const rowLinks = () => [...byId("rows").querySelectorAll("a")];

function setUpList() {
  for (const [name, choices] of Object.entries({ label: LABEL_FILTERS, order: ORDERS })) {
    fill(byId(name), Object.entries(choices).map(([value, { word }]) => el("option", { value }, word)));
  }
  if (!randomOrder.length) {
    byId("label").hidden = true;
    byId("order").querySelector("[value=random]").remove();
  }
  for (const name of ["search", "label", "order"]) {
    byId(name).addEventListener("input", (event) => change({ [name]: event.target.value, page: "" }));
  }
  byId("clear").addEventListener("click", () => {
    change({ search: "", status: "", label: "", page: "" });
    byId("search").focus();
  });
  byId("earlier").addEventListener("click", () => turnPage(-1));
  byId("later").addEventListener("click", () => turnPage(1));
}

function levelText(row) {
  if (!judged(row)) return "–";
  return { literals: "literal", judge: "judge", gate: "fixed" }[weakest(row)?.by] ?? formatSupport(row.level, thresholdOf(row));
}

function rowView(row, index) {
  const clipped = (text, kind) => el("span", { class: `clip ${kind}`, dir: "auto" }, text.slice(0, 160));
  return el("li", {}, answerLink(row, { onfocus: () => { cursor = index; }, onpointerdown: () => { cursor = index; } },
    statusView(row), el("span", { class: "level soft" }, levelText(row)),
    clipped(row.question || row.answer || row.reason || "", "first"), clipped(row.question && (row.answer || row.reason || ""), "second soft"),
    el("bdi", { class: "clip name soft" }, nameOf(row)), labelView(row)));
}

function drawList() {
  listed = findRows();
  const start = pageStart(), shown = listed.slice(start, start + PAGE);
  for (const name of ["search", "label", "order"]) if (byId(name).value !== view[name]) byId(name).value = view[name];
  fill(byId("rows"), shown.map((row, at) => rowView(row, start + at)));
  makeTabStop(rowLinks(), rowLinks()[0]);
  const range = lastPage() ? `${formatCount(start + 1)}–${formatCount(start + shown.length)} of ` : "";
  byId("found").textContent = listed.length ? range + counted(listed.length, "answer") : "No answer matches.";
  byId("clear").hidden = !(view.search || view.status || view.label);
  byId("pages").hidden = !lastPage();
  byId("earlier").disabled = !start;
  byId("later").disabled = start + PAGE >= listed.length;
}

function focusRow(index) {
  const at = Math.max(0, Math.min(listed.length - 1, index)), page = Math.floor(at / PAGE);
  if (page * PAGE !== pageStart()) change({ page: page ? String(page + 1) : "" });
  const link = rowLinks()[at % PAGE];
  makeTabStop(rowLinks(), link);
  link?.focus({ preventScroll: true });
  const box = link?.getBoundingClientRect();
  if (box) scrollBy(0, Math.min(0, box.top) + Math.max(0, box.bottom - innerHeight));
}

const turnPage = (step) => focusRow(pageStart() + step * PAGE);
const stepRow = (step) => focusRow(byId("rows").contains(document.activeElement) ? cursor + step : pageStart());

// To where the list was left, and to the answer that was last read if the filters still hold it.
function returnToList(row) {
  scrollTo(0, listScroll);
  focusRow(listed.includes(row) ? listed.indexOf(row) : cursor);
}
