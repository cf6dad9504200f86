// The logit lens: its top components, a legend, and the tables of every layer.
const TOP_HEADS = 10, TOP_MLPS = 5;
const signed = (value) => (value > 0 ? "+" : "") + value.toFixed(2);
const topOf = (components, count) => [...components].sort((a, b) => b.jsd - a.jsd).slice(0, count);

function rankingView(title, components, most) {
  return [el("h3", {}, title), el("ol", { class: "ranking", "aria-label": title }, components.map(({ name, jsd, gain }) =>
    el("li", {}, el("span", {}, name), el("span", { class: "meter" }, el("i", { style: `width:${100 * jsd / most}%` })),
      el("span", {}, jsd.toFixed(2)), el("span", { class: "soft" }, `gain ${signed(gain)}`))))];
}

function legendView(lens, most) {
  const rho = (value) => (value === null ? "undefined" : value.toFixed(2));
  const entries = [
    [["0", el("span", { class: "ramp" }), most.toFixed(2)],
      "JSD in nats, summed over the answer: how much a component's own prediction changes when the sentence is removed."],
    [el("span", { class: "top" }, "Outlined"), "One of the top components."],
    ["H0, H1, … and MLP", "A layer's attention heads, and its feed-forward block. Layers and heads count from 0."],
    ["Gain", "Above 0, the component moved the decoded token towards the one that was written, and below 0 away from it."],
    [el("span", { class: "match" }, "Lit token"), "The layer's top token is already the one that was written."],
    ["\\xe5", "A byte. In many scripts a token is only a part of a character."],
    ["Spearman", `Of gain against JSD, over the layers: attention ${rho(lens.correlation.attention)}, MLPs ${rho(lens.correlation.mlp)}.`],
  ];
  return el("div", { class: "card", id: "legend" }, el("h3", {}, "Legend"), el("dl", {}, entries.map(([term, meaning]) => [el("dt", {}, term), el("dd", {}, meaning)])));
}

// Where tokens are only some bytes of a character, a row above them has the characters.
function charactersRow(lens) {
  if (!lens.words?.some(([, count]) => count > 1)) return null;
  return el("tr", { class: "characters" }, el("td", {}),
    lens.words.map(([text, count]) => el("th", { scope: "colgroup", colspan: count, dir: "auto" }, text.trim())));
}

function layersTable(title, columns, body, above) {
  const head = el("tr", {}, ["Layer", ...columns].map((name) => el("th", { scope: "col", dir: "auto" }, name)));
  const lines = body.map((cells, layer) => el("tr", {}, el("th", { scope: "row" }, String(layer)), cells));
  return el("div", { class: "card layers", tabindex: 0, role: "group", "aria-label": title }, el("h3", {}, title), el("table", {}, above, head, lines));
}

function lensView(lens) {
  const heads = lens.heads.map((jsds, layer) => jsds.map((jsd, head) => ({ name: `Layer ${layer}, head ${head}`, jsd, gain: lens.head_gain[layer][head] })));
  const mlps = lens.mlps.map((jsd, layer) => ({ name: `Layer ${layer}, MLP`, jsd, gain: lens.mlp_gain[layer] }));
  const topHeads = topOf(heads.flat(), TOP_HEADS), topMlps = topOf(mlps, TOP_MLPS), top = new Set([...topHeads, ...topMlps]);
  const most = Math.max(topHeads[0].jsd, topMlps[0].jsd) || 1;
  const cell = (part) => el("td", { class: top.has(part) && "top", style: shade(part.jsd / most), title: part.name }, part.jsd.toFixed(2));
  const scores = heads.map((own, layer) => [...own, mlps[layer]].map(cell)
    .concat([lens.attention_gain, lens.mlp_gain].map((gains) => el("td", {}, signed(gains[layer])))));
  const visible = (token) => token.replaceAll("\n", "↵");
  const decoded = lens.decoded.map((tokens) => tokens.map((token, at) => el("td", { class: token === lens.tokens[at] && !token.includes("\ufffd") && "match" }, visible(token))));
  return el("section", { id: "lens" },
    el("h2", { tabindex: -1 }, "Lens"),
    el("p", { class: "soft" }, "Which heads and MLPs use the top source sentence: “", el("bdi", {}, lens.sentence.quote), "”"),
    el("div", { class: "columns" },
      el("div", { class: "card" }, rankingView("Top heads", topHeads, most), rankingView("Top MLPs", topMlps, most)),
      legendView(lens, most),
      layersTable("JSD of heads and MLPs", [...heads[0].map((_, head) => `H${head}`), "MLP", "Attn gain", "MLP gain"], scores),
      layersTable("Top token after each layer", lens.tokens.map(visible), decoded, charactersRow(lens))));
}

function showLens() {
  if (!byId("lens")) return;
  byId("lens").firstChild.focus({ preventScroll: true });
  scrollTo(0, byId("lens").offsetTop);
}
