function table(label, columns, body) {
  const head = el("tr", {}, ["Layer", ...columns].map((name) => el("th", { scope: "col" }, name)));
  const lines = body.map((cells, layer) => el("tr", {}, el("th", { scope: "row" }, String(layer)), cells));
  return el("div", { class: "card scroll", tabindex: 0, role: "group", "aria-label": label },
    el("h3", {}, label), el("table", {}, head, lines));
}

function lensView(lens) {
  const most = Math.max(...lens.heads.flat(), ...lens.mlps) || 1;
  const heat = (value) => el("td", { style: shade(value / most) }, value.toFixed(2));
  const gain = (value) => el("td", {}, (value > 0 ? "+" : "") + value.toFixed(2));
  const rho = (value) => (value === null ? "undefined" : value.toFixed(2));
  const scores = lens.heads.map((heads, layer) => [
    ...heads.map(heat), heat(lens.mlps[layer]), gain(lens.attention_gain[layer]), gain(lens.mlp_gain[layer]),
  ]);
  const decoded = lens.decoded.map((tokens) =>
    tokens.map((token, at) => el("td", { class: token === lens.tokens[at] && "match" }, token.replaceAll("\n", "↵"))));
  return [
    el("h2", {}, "Lens"),
    el("p", { class: "soft" }, "JSD between the full context and the one without “", el("bdi", {}, lens.sentence.quote),
      `”. Spearman of gain against JSD: attention ${rho(lens.correlation.attention)}, MLPs ${rho(lens.correlation.mlp)}.`),
    el("div", { class: "columns" },
      table("JSD of heads and MLPs", [...lens.heads[0].map((_, head) => `H${head}`), "MLP", "Attn gain", "MLP gain"], scores),
      table("Top token after each layer", lens.tokens, decoded)),
  ];
}
