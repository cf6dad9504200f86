// Draws what `view` asks for, and starts the page.
function draw({ takeFocus = true } = {}) {
  const row = view.answer && rowNamed(view.answer);
  if (view.answer && !row) {
    notify("This report has no answer ", el("bdi", {}, view.answer), ".");
    view.answer = "";
  }
  byId("summary").hidden = Boolean(row);
  byId("answer").hidden = !row;
  if (row) {
    drawAnswer(row);
    if (takeFocus) byId("answer").querySelector("h2").focus({ preventScroll: true });
    return;
  }
  const left = opened?.row;
  opened = null;
  fill(byId("answer"));
  drawOverview();
  drawLabelling();
  drawList();
  if (left) returnToList(left);
}

function followAddress(options) {
  readAddress();
  if (rows.length === 1 && !(hasList && location.href.includes("#"))) view.answer = rows[0].key;
  if (view.answer) listed = findRows();
  draw(options);
}

restoreLabels();
for (const setUp of [setUpOverview, setUpLabelling, setUpList, setUpAnswer, setUpKeys]) setUp();
if (addressed) history.scrollRestoration = "manual";
addEventListener("popstate", () => followAddress());
addEventListener("storage", () => {
  restoreLabels();
  if (!opened) draw();
});
followAddress({ takeFocus: false });  // a frame that took the focus would take it from the notebook's cell
