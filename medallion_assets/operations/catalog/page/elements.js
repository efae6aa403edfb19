// The scripts are joined into one module. Text reaches the page only as text nodes, never as markup.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function addressOf(table, column) {
  return column ? `#${table}/${encodeURIComponent(column)}` : `#${table}`;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function announce(text) {
  document.getElementById("announcer").textContent = text;
}
