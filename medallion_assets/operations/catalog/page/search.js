// Search. A table is found if each word is in its name, description, product, owner or one of its columns.

const MOST_COLUMNS = 6;
let searchIndex;

function folded(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

function indexEntry(page) {
  const textOf = (selector) => page.querySelector(selector)?.textContent ?? "";
  const columns = [...page.querySelectorAll(".columns tbody tr")].map((row) => {
    const [name, description] = [row.querySelector("a").textContent, row.lastElementChild.textContent];
    return { name, description, text: folded(`${name} ${description}`) };
  });
  const description = textOf(".lead");
  const text = folded([page.id, description, textOf(".product-name"), textOf(".owner")].join(" "));
  return { name: page.id, description, columns, text, badge: page.querySelector(".title .badge") };
}

// 0 if a word is missing. A match in a name counts for more than one in a description.
function scoreOf(entry, words) {
  const name = folded(entry.name);
  let score = 0;
  for (const word of words) {
    const columns = entry.columns.filter((column) => column.text.includes(word));
    if (name === word || name.endsWith(`.${word}`)) score += 16;
    else if (name.includes(word)) score += 8;
    else if (columns.some((column) => folded(column.name) === word)) score += 4;
    else if (entry.text.includes(word)) score += 2;
    else if (columns.length) score += 1;
    else return 0;
  }
  return score;
}

function highlighted(text, words) {
  const escaped = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const parts = text.split(new RegExp(`(${escaped.join("|")})`, "i"));
  return parts.map((part, place) => (place % 2 ? element("mark", {}, part) : part));
}

function drawHit(entry, words) {
  const matches = (column) => words.filter((word) => column.text.includes(word)).length;
  const columns = entry.columns.filter(matches).sort((one, other) => matches(other) - matches(one));
  const lines = columns.slice(0, MOST_COLUMNS).map(({ name, description }) => {
    const link = element("a", { className: "name", href: addressOf(entry.name, name) }, ...highlighted(name, words));
    return element("li", {}, link, " ", ...highlighted(description, words));
  });
  if (columns.length > MOST_COLUMNS) {
    lines.push(element("li", {}, `and ${counted(columns.length - MOST_COLUMNS, "more column")}`));
  }
  const title = element("h2", {}, element("a", { href: addressOf(entry.name) }, ...highlighted(entry.name, words)));
  return element(
    "li",
    { className: "card" },
    element("div", { className: "title" }, title, entry.badge.cloneNode(true)),
    entry.description && element("p", { className: "summary" }, ...highlighted(entry.description, words)),
    lines.length && element("ul", {}, ...lines),
  );
}

// Fills the results, and returns the names of the tables that were found.
function search(text) {
  searchIndex ??= [...document.querySelectorAll(".view.table")].map(indexEntry);
  const words = folded(text).split(/\s+/).filter(Boolean);
  const scored = searchIndex.map((entry) => ({ entry, score: scoreOf(entry, words) }));
  const hits = scored.filter((hit) => hit.score).sort((one, other) => other.score - one.score);
  document.getElementById("hits").replaceChildren(...hits.map((hit) => drawHit(hit.entry, words)));
  const found = hits.length ? `${counted(hits.length, "table")} found` : "No table found";
  document.getElementById("found").textContent = `${found} for “${text.trim()}”.`;
  announce(found);
  return new Set(hits.map((hit) => hit.entry.name));
}
