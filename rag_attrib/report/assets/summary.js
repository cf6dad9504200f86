const PAGE = 50, BINS = 20;

function showSummary() {
  const summary = document.getElementById("summary"), answer = document.getElementById("answer");
  const worstFirst = [...rows].sort((a, b) => a.support - b.support);
  const figures = el("div", { class: "figures", "aria-live": "polite" });
  const histogram = el("div", { class: "histogram", role: "img" });
  const list = el("ol", { class: "rows" }), value = el("output", {});
  let threshold = rows.length ? rows[0].threshold : 0.5, shown = PAGE;
  const slider = el("input", { type: "range", id: "threshold", min: 0, max: 1, step: 0.01, value: threshold,
    oninput: () => { threshold = Number(slider.value); draw(); } });
  const more = el("button", { class: "plain", onclick: () => { shown += PAGE; focusRow(shown - PAGE); } }, "Show more");

  function focusRow(index) {
    shown = Math.max(shown, index + 1);
    draw();
    list.children[index].firstChild.focus();
  }

  function open(index) {
    const go = (label, to) => el("button", { class: "plain", disabled: !worstFirst[to] && "", onclick: () => open(to) }, label);
    const back = () => { answer.hidden = true; summary.hidden = false; focusRow(index); };
    summary.hidden = true;
    showAnswer(worstFirst[index], threshold,
      el("nav", {}, el("button", { class: "plain", onclick: back }, "← All answers"), go("Previous", index - 1), go("Next", index + 1)));
    answer.querySelector("h2").focus();
    scrollTo(0, 0);
  }

  function draw() {
    const refused = rows.filter((row) => refusedAt(row, threshold)).length;
    const figure = (number, label, id = null) => el("div", { id }, el("strong", {}, String(number)), el("span", { class: "soft" }, label));
    figures.replaceChildren(
      figure(rows.length, "answers"),
      figure(`${(100 * refused / (rows.length || 1)).toFixed(1)}%`, `refused (${refused})`, "refused"),
      figure(rows.filter((row) => row.status === "no_claims").length, "make no claim"),
      figure(rows.filter((row) => !judged(row) && row.status !== "no_claims").length, "have errors or no sources"));
    const bins = Array.from({ length: BINS }, () => [0, 0]);
    for (const row of rows.filter(judged)) bins[Math.min(BINS - 1, Math.floor(row.support * BINS))][+refusedAt(row, threshold)]++;
    const tallest = Math.max(1, ...bins.map(([a, b]) => a + b));
    histogram.setAttribute("aria-label", `Answers in ${BINS} steps of support from 0 to 1: ${bins.map(([a, b]) => a + b).join(", ")}`);
    histogram.replaceChildren(...bins.map((counts) => el("div", {}, String(counts[0] + counts[1] || ""),
      counts.map((count, isRefused) => el("i", { class: isRefused === 1 && "refused", style: `height:${84 * count / tallest}%` })))));
    value.textContent = threshold.toFixed(2);
    list.replaceChildren(...worstFirst.slice(0, shown).map((row, index) => el("li", {},
      el("button", { onclick: () => open(index) }, status(row, threshold), el("span", {}, judged(row) ? row.support.toFixed(2) : "–"),
        el("span", {}, el("span", { class: "clip", dir: "auto" }, row.question || row.label),
          el("span", { class: "clip soft", dir: "auto" }, (row.answer || row.reason || "").slice(0, 300)))))));
    more.hidden = shown >= rows.length;
  }

  summary.append(
    el("div", { class: "card" }, figures, histogram, slider,
      el("div", { class: "axis soft" }, el("span", {}, "0"), el("label", { for: "threshold" }, "Threshold ", value, ". Striped answers would be refused."), el("span", {}, "1"))),
    el("div", { class: "card" }, el("h3", {}, "Least support first"), list, more));
  summary.hidden = false;
  draw();
}

if (rows.length === 1) showAnswer(rows[0], rows[0].threshold);
else showSummary();
