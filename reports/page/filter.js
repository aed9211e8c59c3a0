"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const form = document.getElementById("filter");
const unfold = document.getElementById("unfold");
const checks = all(".check");
const items = all("[data-state]").map((element) => ({ element, text: null }));
let unfoldedByFilter = [];

function filter() {
  const words = form.text.value.toLowerCase().split(/\s+/).filter(Boolean);
  const states = form.state.value.split(" ").filter(Boolean);
  const system = form.system.value;
  const active = Boolean(words.length || states.length || system);
  document.body.classList.toggle("filtered", active);
  for (const item of items) {
    const data = item.element.dataset;
    item.text ??= `${item.element.textContent} ${item.element.title} ${data.words ?? ""}`.toLowerCase();
    const matches =
      (!system || data.system === system) &&
      (!states.length || states.includes(data.state)) &&
      words.every((word) => item.text.includes(word));
    item.element.classList.toggle("off", !matches);
  }
  const hasMatch = (element) => element.querySelector("[data-state]:not(.off)") !== null;
  for (const group of all("[data-group]")) group.classList.toggle("off", active && !hasMatch(group));
  for (const more of unfoldedByFilter) more.open = false;
  unfoldedByFilter = active ? all(".more:not([open])").filter(hasMatch) : [];
  for (const more of unfoldedByFilter) more.open = true;
  const shown = checks.filter((check) => !check.classList.contains("off")).length;
  document.getElementById("shown").value = active ? `${shown} of ${checks.length} checks` : "";
  document.getElementById("nothing").hidden = !active || hasMatch(document);
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.closest(".off")) {
    form.reset();
    filter();
  }
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target.scrollIntoView();
}

form.hidden = unfold.hidden = false;
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
unfold.addEventListener("click", () => {
  const open = unfold.textContent === "Open all";
  for (const check of checks) check.open = open;
  unfold.textContent = open ? "Close all" : "Open all";
});
document.addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);

// Paper cannot be unfolded: what a summary holds back is printed too.
let unfoldedForPrint = [];
addEventListener("beforeprint", () => {
  unfoldedForPrint = all(".more:not([open], .absent, #unselected), .check[data-state=failed]:not([open])");
  for (const fold of unfoldedForPrint) fold.open = true;
});
addEventListener("afterprint", () => unfoldedForPrint.forEach((fold) => (fold.open = false)));
