// Places a graph in rows, sources at the top. An edge that passes a row gets a lane there, so it crosses no box.

const NARROWEST_BOX = 140;
const WIDEST_BOX = 224;
const BOX_GAP = 14;
const LANE_WIDTH = 4;
const ROW_GAP = 36;
const SWEEPS = 6;

// Each box lies below all of its parents. Bronze and Silver have rows of their own.
function rankBoxes(boxes) {
  const lowest = { source: 0, bronze: 1, silver: 2 };
  const rankOf = (box) => {
    box.rank ??= Math.max(lowest[box.node.layer] ?? 3, ...box.parents.map((parent) => rankOf(parent) + 1));
    return box.rank;
  };
  boxes.forEach(rankOf);
  // A seed, a reference file or a calendar moves down to just above its first reader.
  for (const box of boxes.toSorted((one, other) => other.rank - one.rank)) {
    const readers = boxes.filter((each) => each.parents.includes(box));
    const floats = box.node.layer !== "bronze" && box.node.layer !== "silver";
    if (floats && readers.length) box.rank = Math.min(...readers.map((each) => each.rank)) - 1;
  }
  const used = [...new Set(boxes.map((box) => box.rank))].sort((one, other) => one - other);
  for (const box of boxes) box.rank = used.indexOf(box.rank);
  return used.map((_, rank) => boxes.filter((box) => box.rank === rank));
}

// Returns each edge as the boxes and lanes that it passes. Edges from one box share their lanes.
function routeEdges(boxes, rows) {
  const routes = [];
  for (const box of boxes) Object.assign(box, { above: new Set(), below: new Set(), lanes: [] });
  for (const box of boxes) {
    for (const parent of box.parents) {
      const route = [parent];
      for (let rank = parent.rank + 1; rank < box.rank; rank++) {
        if (!parent.lanes[rank]) {
          parent.lanes[rank] = { rank, width: LANE_WIDTH, above: new Set(), below: new Set() };
          rows[rank].push(parent.lanes[rank]);
        }
        route.push(parent.lanes[rank]);
      }
      route.push(box);
      for (let step = 1; step < route.length; step++) {
        route[step].above.add(route[step - 1]);
        route[step - 1].below.add(route[step]);
      }
      routes.push(route);
    }
  }
  return routes;
}

// Puts each item as near to its wanted place as its neighbours allow: those that would overlap move as one block.
function packRow(row) {
  row.sort((one, other) => one.wanted - other.wanted);
  const blocks = [];
  let offset = 0;
  for (const item of row) {
    item.offset = offset + item.width / 2;
    offset += item.width + BOX_GAP;
    let block = { items: [item], shift: item.wanted - item.offset };
    while (blocks.length && blocks.at(-1).shift > block.shift) {
      const before = blocks.pop();
      const items = [...before.items, ...block.items];
      const shift = (before.shift * before.items.length + block.shift * block.items.length) / items.length;
      block = { items, shift };
    }
    blocks.push(block);
  }
  for (const block of blocks) for (const item of block.items) item.x = item.offset + block.shift;
}

function placeAcross(rows, width) {
  const sweep = (ordered, side) => {
    for (const row of ordered) {
      for (const item of row) {
        const near = [...item[side]];
        item.wanted = near.length ? near.reduce((sum, each) => sum + each.x, 0) / near.length : (item.x ?? 0);
      }
      packRow(row);
      // A row that sticks out is moved back in.
      const over = Math.max(row.at(-1).x + row.at(-1).width / 2 - width / 2, 0);
      let limit = -width / 2;
      for (const item of row) {
        item.x = Math.max(item.x - over, limit + item.width / 2);
        limit = item.x + item.width / 2 + BOX_GAP;
      }
    }
  };
  for (let round = 0; round < SWEEPS; round++) {
    sweep(rows.toReversed(), "below");
    sweep(rows, "above");
  }
}

// `measure` sets the boxes' heights once they have their widths. Afterwards each has `x`, its middle, and `y`.
function layOut(boxes, room, measure) {
  const rows = rankBoxes(boxes);
  const routes = routeEdges(boxes, rows);
  const fitting = rows.map((row) => {
    const lanes = row.filter((item) => !item.node).length;
    return (room - lanes * LANE_WIDTH - (row.length - 1) * BOX_GAP) / (row.length - lanes);
  });
  const boxWidth = Math.floor(Math.max(NARROWEST_BOX, Math.min(WIDEST_BOX, ...fitting)));
  for (const box of boxes) box.width = boxWidth;
  measure();
  const needed = rows.map((row) => row.reduce((sum, item) => sum + item.width + BOX_GAP, -BOX_GAP));
  placeAcross(rows, Math.max(room, ...needed));

  const items = rows.flat();
  const left = Math.min(...items.map((item) => item.x - item.width / 2));
  let top = 0;
  for (const row of rows) {
    const height = Math.max(...row.map((item) => item.height ?? 0));
    for (const item of row) Object.assign(item, { x: item.x - left, y: top, rowEnd: top + height });
    top += height + ROW_GAP;
  }
  return { routes, width: Math.max(...items.map((item) => item.x + item.width / 2)), height: top - ROW_GAP };
}

function pathOf(route) {
  let path = `M${route[0].x} ${route[0].y + route[0].height}`;
  for (let step = 1; step < route.length; step++) {
    const [from, to] = [route[step - 1], route[step]];
    const middle = (from.rowEnd + to.y) / 2;
    path += `V${from.rowEnd}C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.y - 6}`;
  }
  return `${path}v5`;
}
