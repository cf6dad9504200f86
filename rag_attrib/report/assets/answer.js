// One answer beside its sources. The panes fill the window and scroll apart, so a claim and its evidence are both in view.
let opened = null;
const hasList = rows.length !== 1 || randomOrder.length > 0;

function stepAnswer(step) {
  const row = listed[listed.indexOf(opened.row) + step];
  if (row) openAnswer(row);
}

function barView(row) {
  const at = listed.indexOf(row);
  const button = (word, key, onclick, enabled = true) => el("button", { class: "plain", onclick, disabled: !enabled && "" }, word, kbd(key));
  return el("nav", {},
    el("div", { class: "buttons" },
      hasList && [
        button("← All answers", "Esc", closeAnswer),
        button("Previous", "k", () => stepAnswer(-1), at > 0),
        button("Next", "j", () => stepAnswer(1), at + 1 < listed.length),
      ],
      row.lens && button("Lens ↓", "l", showLens)),
    el("span", { class: "clip soft where" }, hasList ? [at >= 0 && `${formatCount(at + 1)} of ${formatCount(listed.length)} · `, el("bdi", {}, nameOf(row))] : row.id ?? "Evidence report"),
    labelButtons(row), el("button", { class: "plain for-keys", onclick: showKeys }, "Keys", kbd("?")));
}

function aboutView(row) {
  const entries = Object.entries(row.about).map(([name, value]) => [el("dt", {}, name), el("dd", { class: "text" }, value)]);
  return el("details", { class: "soft", open: row.about.Notes !== undefined && "" }, el("summary", {}, "About this check"),
    el("p", {}, "Stronger shading is higher JSD: the sources changed that token's prediction more. A wavy line marks words at fault. In the sources, dots underline other sentences that moved the claim."),
    el("dl", {}, entries));
}

function showEvidence(rank) {
  const mark = byId("sources").querySelector(`mark[data-rank="${rank}"]`);
  opened.rank = rank;
  if (mark) reveal(byId("sources"), mark);
}

function nextEvidence() {
  showEvidence((opened.rank + 1) % (byId("detail").querySelectorAll(".quote").length || 1));
}

function chooseClaim(index) {
  const { row, letters, heat } = opened, claim = row.claims[index], buttons = [...byId("draft").querySelectorAll(".claim")];
  opened.claim = index;
  buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === index));
  makeTabStop(buttons, buttons[index]);
  byId("detail").hidden = !claim;
  fill(byId("detail"), claim && claimDetail(row, claim, letters, showEvidence));
  fill(byId("sources"), sourcesView(row, claim ? evidenceOf(row, claim) : [], heat[claim?.start]?.[1] ?? []));
  scrollTo(0, 0);
  showChoice(0);
}

function showChoice(rank) {
  const button = byId("draft").querySelector('.claim[aria-pressed="true"]');
  if (button) reveal(byId("draft"), button);
  showEvidence(rank);
}

// A frame may get its size only after its script has run, as in a hidden cell. At a new width every line moves.
// The window's width may be known before anything is laid out, so the first size that is observed counts as new.
function setUpAnswer() {
  let width;
  new ResizeObserver(([{ contentRect }]) => {
    if (opened && contentRect.width !== width) showChoice(opened.rank);
    width = innerHeight ? contentRect.width : undefined;
  }).observe(document.documentElement);
}

function stepClaim(step) {
  if (!opened.row.claims[opened.claim + step]) return;
  chooseClaim(opened.claim + step);
  byId("draft").querySelector('.claim[aria-pressed="true"]').focus({ preventScroll: true });
}

function drawAnswer(row) {
  const letters = [...row.answer], heat = JSON.parse(row.heat);
  const pane = (id, name, ...body) => el("div", { id, class: "card", tabindex: 0, role: "group", "aria-label": name }, body);
  opened = { row, letters, heat };
  fill(byId("answer"),
    el("div", { class: row.lens ? "desk above-lens" : "desk" },
      barView(row), bannerView(row), el("h2", { tabindex: -1, dir: "auto", "aria-describedby": "banner" }, row.question || nameOf(row)),
      el("div", { class: "panes" },
        el("div", { class: "claims" },
          pane("draft", "Answer", el("h3", {}, row.origin === "audit" ? "The logged answer" : "Answer"),
            draftView(row, letters, heat, chooseClaim), shownView(row), aboutView(row)),
          el("div", { id: "detail", class: "card", "aria-live": "polite" })),
        pane("sources", "Sources"))),
    row.lens && lensView(row.lens));
  chooseClaim(row.claims.indexOf(weakest(row)));
}
