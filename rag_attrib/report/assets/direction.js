// Which way users' text reads: by most of its words, where a browser goes by the first letter. direction.py has the same rule.
const RTL = /(?=\p{L})[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufeff\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

function directionOf(text, around = "ltr") {
  const letters = text.split(/\s+/).flatMap((word) => (!word.includes("://") && word.match(/\p{L}/u)) || []);
  const count = letters.filter((letter) => RTL.test(letter)).length;
  if (!count) return letters.length ? "ltr" : around;
  return around === "rtl" || count >= 0.4 * letters.length ? "rtl" : "ltr";
}

// Each line of a `.text` goes by its first letter, so it gets an unseen one, which is not copied with the text.
function direct(node) {
  const text = node.textContent;
  if (!RTL.test(text)) return;
  node.dir = directionOf(text);
  if (!node.matches(".text")) return;
  const leads = text.split("\n").map((line) => el("span", { class: `reads-${directionOf(line, node.dir)}` }));
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  for (let line = 1; walker.nextNode();) {
    const part = walker.currentNode, end = part.data.indexOf("\n") + 1;
    if (end) part.splitText(end).before(leads[line++]);
  }
  node.prepend(leads[0]);
}
