// Which view is shown, and the keyboard. An address is #table or #table/column.

const searchBox = document.getElementById("search");
const results = document.getElementById("results");
const pageTitle = document.title;
const currentView = () => document.querySelector(".view.current");

function show(view) {
  currentView()?.classList.remove("current");
  view.classList.add("current");
  const isTable = view.matches(".table");
  document.title = isTable ? `${view.id} · ${pageTitle}` : pageTitle;
  for (const link of document.querySelectorAll(".side a")) {
    const isCurrent = view !== results && link.hash === (isTable ? addressOf(view.id) : "");
    link.ariaCurrent = isCurrent ? "page" : null;
    if (isCurrent) link.scrollIntoView({ block: "nearest" });
  }
}

// With no names, all are listed.
function listOnly(names) {
  for (const link of document.querySelectorAll(".side li a")) {
    link.parentElement.hidden = Boolean(names) && !names.has(link.hash.slice(1));
  }
  for (const group of document.querySelectorAll(".side .group")) {
    group.hidden = !group.querySelector("li:not([hidden])");
  }
}

function addressed() {
  const [table, column = ""] = location.hash.slice(1).split("/");
  const page = document.getElementById(table);
  if (!page?.matches(".view.table")) return { view: document.getElementById("overview") };
  // Unlike decodeURIComponent, this takes an address that was cut short.
  return { view: page, column: new URLSearchParams(`column=${column}`).get("column") };
}

function openAddress({ moveFocus }) {
  const { view, column } = addressed();
  searchBox.value = "";
  listOnly(null);
  show(view);
  if (view.matches(".table")) showLineage(view, column);
  const choice = view.querySelector(".lineage select");
  if (choice?.value) choice.closest("section").scrollIntoView();
  else scrollTo(0, 0);
  if (moveFocus) (choice?.value ? choice : view.querySelector("h1")).focus({ preventScroll: true });
}

function searchOrReturn() {
  if (!searchBox.value.trim()) {
    listOnly(null);
    const { view, column } = addressed();
    show(view);
    if (view.matches(".table")) showLineage(view, column);
    return;
  }
  listOnly(search(searchBox.value));
  show(results);
  scrollTo(0, 0);
}

async function copy(button) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(button.closest(".query").querySelector("code"));
    button.textContent = "SQL selected: press Ctrl+C";
  }
  announce(button.textContent);
  setTimeout(() => (button.textContent = label), 2500);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const stops = currentView() === results ? [searchBox, ...results.querySelectorAll("a")] : [];
  const place = stops.indexOf(event.target);
  if (event.key === "/" && event.target !== searchBox) {
    searchBox.focus();
    searchBox.select();
  } else if (event.key === "Escape" && place >= 0) {
    searchBox.value = "";
    searchBox.focus();
    searchOrReturn();
  } else if (event.key === "Enter" && place === 0) {
    stops[1]?.click();
  } else if ((event.key === "ArrowDown" || event.key === "ArrowUp") && place >= 0) {
    stops[place + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
  } else {
    return;
  }
  event.preventDefault();
}

function onClick(event) {
  const link = event.target.closest("a[href^='#']");
  if (event.target.matches("[data-copy]")) {
    copy(event.target);
  } else if (link?.id === "skip") {
    event.preventDefault();
    currentView().querySelector("h1").focus();
  } else if (link && link.hash === location.hash) {
    // The address stays as it is, so the browser tells of no change.
    event.preventDefault();
    openAddress({ moveFocus: true });
  } else if (link && currentView() === results) {
    history.replaceState({ search: searchBox.value }, "");
  }
}

// Going back from a result returns to its search.
function onNewAddress() {
  if (!history.state?.search) return openAddress({ moveFocus: true });
  searchBox.value = history.state.search;
  history.replaceState(null, "");
  searchBox.focus();
  searchOrReturn();
}

function setUpTheme() {
  const button = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const choose = (isDark) => {
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    button.ariaPressed = String(isDark);
  };
  choose(system.matches);
  system.addEventListener("change", () => choose(system.matches));
  button.addEventListener("click", () => choose(button.ariaPressed !== "true"));
}

// "Fresh" was true when the page was made, so a reader must see how long ago that is.
function showAge() {
  const hours = Math.floor((Date.now() - Date.parse(document.getElementById("made").dateTime)) / 3_600_000);
  const age = hours < 48 ? counted(hours, "hour") : counted(Math.floor(hours / 24), "day");
  document.getElementById("age").textContent = hours > 0 ? `${age} ago` : "";
}

searchBox.addEventListener("input", searchOrReturn);
document.addEventListener("keydown", onKey);
document.addEventListener("click", onClick);
addEventListener("hashchange", onNewAddress);
addEventListener("resize", () => {
  if (currentView().matches(".table")) showLineage(currentView(), addressed().column);
});
// The browser scrolls to the address's table by itself once the page has loaded.
addEventListener("load", () => {
  if (currentView() !== results) openAddress({ moveFocus: false });
});
setUpTheme();
showAge();
setInterval(showAge, 60_000);
openAddress({ moveFocus: false });
