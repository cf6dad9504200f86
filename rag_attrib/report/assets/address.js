// What is on view. It is kept in the address, so that links, reloading and Back work.
const view = { answer: "", search: "", status: "", label: "", order: "", page: "", threshold: "" };
// A notebook's frame has no address of its own, and its history is the notebook's.
const addressed = !location.href.startsWith("about:srcdoc");
let listScroll = history.state?.listScroll ?? 0, saveTimer = 0, burst = 0;

function addressOf(changes = {}) {
  return `#${new URLSearchParams(Object.entries({ ...view, ...changes }).filter(([, value]) => value))}`.replaceAll("+", "%20");
}

const rowNamed = (name) => rows.find((row) => row.key === name) ?? rows.find((row) => row.id === name);

// People paste an id into the address as it is, with any "+" or "&" that it has.
function typedAnswer() {
  const rest = location.hash.match(/[#&]answer=(.*)/)?.[1] ?? "";
  const literally = (text) => new URLSearchParams(`id=${text.replace(/[+&]/g, encodeURIComponent)}`).get("id");
  return [rest, rest.split("&")[0]].map(literally).find(rowNamed);
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of Object.keys(view)) view[name] = given.get(name) ?? "";
  view.answer &&= typedAnswer() ?? view.answer;
  for (const [name, known] of Object.entries({ status: OUTCOMES, label: LABEL_FILTERS, order: ORDERS })) {
    if (!Object.hasOwn(known, view[name])) view[name] = "";
  }
  if (!(Number(view.threshold) >= 0 && Number(view.threshold) <= 1)) view.threshold = "";
}

function saveAddress() {
  clearTimeout(saveTimer);
  if (addressed) history.replaceState(history.state, "", addressOf());
}

// Browsers drop changes of address that come as fast as a slider moves, so a burst saves its first few and its last.
function change(changes) {
  Object.assign(view, changes);
  draw();
  if (burst++ < 10) saveAddress();
  clearTimeout(saveTimer);
  saveTimer = setTimeout(() => {
    burst = 0;
    saveAddress();
  }, 200);
}

// Only the step out of the list enters the history, so Back leads there from any answer.
function openAnswer(row) {
  if (!view.answer) {
    listScroll = scrollY;
    burst = 0;
    saveAddress();
    if (addressed) history.pushState({ listScroll }, "", addressOf({ answer: row.key }));
  }
  change({ answer: row.key });
}

function closeAnswer() {
  saveAddress();
  if (history.state) history.back();
  else change({ answer: "" });
}

function answerLink(row, attributes, ...children) {
  function onclick(event) {
    if (addressed && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
    event.preventDefault();
    openAnswer(row);
  }
  return el("a", { href: addressOf({ answer: row.key }), onclick, ...attributes }, children);
}
