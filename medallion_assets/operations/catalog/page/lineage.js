// A table's lineage: whole, or only the way that one column has come.

const graph = JSON.parse(document.getElementById("graph").textContent);
const NOT_IN_THE_MODEL = { origins: [], note: "is no longer in the model", fields: [] };

function boxOf(boxes, id) {
  if (!boxes.has(id)) {
    boxes.set(id, { id, node: graph[id], parents: [], known: new Set(), columns: new Set(), remarks: new Set() });
  }
  return boxes.get(id);
}

function connect(box, parent) {
  if (!box.parents.includes(parent)) box.parents.push(parent);
}

// Adds all that lies above a table.
function addTablesAbove(boxes, box) {
  if (box.hasAllParents) return;
  box.hasAllParents = true;
  for (const id of box.node.parents) {
    connect(box, boxOf(boxes, id));
    addTablesAbove(boxes, boxOf(boxes, id));
  }
}

function traceTable(table) {
  const boxes = new Map();
  addTablesAbove(boxes, boxOf(boxes, table));
  const steps = [];
  for (const { node, parents } of boxes.values()) {
    const names = parents.map((parent) => nameOf(parent.id));
    if (node.layer !== "source") steps.push(`${node.name} reads ${names.join(", ") || "no table"}.`);
  }
  return { boxes, steps };
}

function traceColumn(table, column) {
  const boxes = new Map();
  const steps = new Set();
  const seen = new Set();
  // `fields` are those that Silver reads from a record. They are carried through Bronze, to the source.
  const follow = (id, name, fields) => {
    const key = JSON.stringify([id, name, fields]);
    if (seen.has(key)) return;
    seen.add(key);
    const box = boxOf(boxes, id);
    if (box.node.layer === "source") {
      for (const field of name ? [name] : fields) box.columns.add(field);
      return;
    }
    box.columns.add(name);
    const link = Object.hasOwn(box.node.columns, name) ? box.node.columns[name] : NOT_IN_THE_MODEL;
    if (link.note) box.remarks.add(`${name} ${link.note}.`);
    steps.add(stepInWords(box.node, name, link));
    if (link.origins === null) addTablesAbove(boxes, box);
    for (const [parent, origin] of link.origins ?? []) {
      connect(box, boxOf(boxes, parent));
      box.known.add(parent);
      follow(parent, origin, box.node.layer === "bronze" ? fields : link.fields);
    }
  };
  follow(table, column, []);
  return { boxes, steps: [...steps] };
}

function nameOf(id, column) {
  const node = graph[id];
  if (node.layer !== "source") return column ? `${node.name}.${column}` : node.name;
  return `${column ? `${column} in ` : ""}${node.name} (${node.kind})`;
}

function stepInWords(node, name, link) {
  const told = link.note ? [link.note] : [];
  if (link.origins === null) {
    told.push(`may come from any of ${node.parents.map((id) => nameOf(id)).join(", ")}`);
  } else if (link.origins.length) {
    const fields = link.fields.length ? `${link.fields.join(" or ")} in ` : "";
    told.push(`comes from ${fields}${link.origins.map((origin) => nameOf(...origin)).join(", ")}`);
  }
  return `${node.name}.${name} ${told.join(", and ")}.`;
}

// A long path may break after a slash, and any other name after a dot or an underscore.
function breakable(text) {
  return text.split(text.includes("/") ? /(?<=\/)/ : /(?<=[._:])/).flatMap((part) => [part, element("wbr")]);
}

function drawBox(box, isTarget) {
  const { layer, kind, name, detail, trouble } = box.node;
  const [namespace, short] = layer === "source" ? ["", name] : name.split(".");
  const isLink = layer === "gold" && !isTarget;
  const label = element(
    isLink ? "a" : "p",
    { className: "label" },
    namespace && element("span", { className: "namespace" }, ...breakable(`${namespace}.`)),
    element("span", {}, ...breakable(short)),
  );
  if (isLink) label.href = addressOf(name, box.columns.size === 1 && [...box.columns][0]);
  const chips = [...box.columns].map((column) => element("li", {}, ...breakable(column)));
  return element(
    "div",
    { className: `node ${layer}${isTarget ? " target" : ""}` },
    element("p", { className: "kind" }, `${kind} `, detail && element("span", { className: "muted" }, detail)),
    label,
    trouble && element("span", { className: `badge ${trouble.tone}`, title: `It ${trouble.detail}.` }, trouble.label),
    chips.length && element("ul", {}, ...chips),
    ...[...box.remarks].map((remark) => element("p", { className: "remark" }, remark)),
  );
}

function drawLineage(page, column) {
  const { boxes: byId, steps } = column ? traceColumn(page.id, column) : traceTable(page.id);
  const boxes = [...byId.values()];
  for (const box of boxes) box.element = drawBox(box, box.id === page.id);
  const lines = svgElement("svg", { "aria-hidden": "true" });
  const canvas = element("div", { className: column ? "canvas following" : "canvas" }, lines);
  const picture = page.querySelector(".picture");
  canvas.append(...boxes.map((box) => box.element));
  picture.replaceChildren(canvas);

  const { routes, width, height } = layOut(boxes, canvas.clientWidth, () => {
    for (const box of boxes) box.element.style.width = `${box.width}px`;
    for (const box of boxes) box.height = box.element.offsetHeight;
  });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  for (const box of boxes) Object.assign(box.element.style, { left: `${box.x - box.width / 2}px`, top: `${box.y}px` });
  for (const route of routes) {
    const kind = column && !route.at(-1).known.has(route[0].id) ? "unknown" : "";
    lines.append(svgElement("path", { d: pathOf(route), class: kind }));
    lines.append(svgElement("path", { d: `M${route.at(-1).x - 4} ${route.at(-1).y - 6}l4 5l4 -5` }));
  }
  picture.scrollLeft = byId.get(page.id).x - picture.clientWidth / 2;
  page.querySelector(".steps").replaceChildren(...steps.map((step) => element("li", {}, step)));
}

function showLineage(page, column) {
  const choice = page.querySelector(".lineage select");
  const links = [...page.querySelectorAll(".columns th a")];
  if (!choice.length) {
    choice.append(new Option("Whole table", ""), ...links.map((link) => new Option(link.textContent, link.textContent)));
    choice.addEventListener("change", () => {
      history.replaceState(null, "", addressOf(page.id, choice.value));
      showLineage(page, choice.value);
    });
  }
  choice.value = links.some((link) => link.textContent === column) ? column : "";
  for (const link of links) link.closest("tr").classList.toggle("followed", link.textContent === choice.value);
  drawLineage(page, choice.value);
}
