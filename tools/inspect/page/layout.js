// Lays a graph out in rows, from top to bottom. A value that skips rows runs down one lane, from
// which all its users branch off.

const ROW_GAP = 26;
const BOX_GAP = 22;
const LANE_WIDTH = 10;
const MARGIN = 30;
const FAR_FROM_AXIS = 1000;
/** Beyond so many rows crossed in all, the longest wires get no lane, and pass behind the boxes. */
const MOST_LANE_CELLS = 60000;

/** As early as possible, except that a side branch stays near its user. */
function assignRows(boxes) {
  for (const box of boxes) box.row = largest([-1, ...box.sources.map((source) => source.row)]) + 1;
  for (const box of boxes.toReversed()) {
    if (box.users.length >= Math.max(box.sources.length, 1)) {
      box.row = smallest(box.users.map((user) => user.row)) - 1;
    }
  }
}

/** Returns the boxes and the cells of their lanes by row, each linked to the rows beside it. */
function fillRows(boxes) {
  const rows = Array.from({ length: largest(boxes.map((box) => box.row)) + 1 }, () => []);
  const link = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  const reach = (box) => largest([box.row + 1, ...box.users.map((user) => user.row)]) - box.row - 1;
  for (const box of boxes) {
    rows[box.row].push(Object.assign(box, { above: [], below: [], lane: [box] }));
  }
  let cells = 0;
  for (const box of boxes.toSorted((a, b) => reach(a) - reach(b))) {
    const length = reach(box);
    cells += length;
    for (let i = 1; i <= length && cells <= MOST_LANE_CELLS; i++) {
      const cell = { row: box.row + i, width: LANE_WIDTH, height: 0, above: [], below: [] };
      link(box.lane.at(-1), cell);
      box.lane.push(cell);
      rows[cell.row].push(cell);
    }
    for (const user of box.users) {
      const upper = box.lane[user.row - box.row - 1];
      if (upper) link(upper, user);
    }
  }
  return rows;
}

/** Puts each item as near its `wish` as its neighbours allow, by pooling those that collide. */
function spread(row) {
  const pools = [];
  let offset = 0;
  row.forEach((item, i) => {
    if (i > 0) {
      offset += (row[i - 1].width + item.width) / 2 + (item.lane || row[i - 1].lane ? BOX_GAP : 0);
    }
    item.offset = offset;
    const weight = item.lane ? 1 : 4; // a bent lane is uglier than a shifted box
    let pool = { first: i, weight, total: (item.wish - offset) * weight };
    while (
      pools.length > 0 && pools.at(-1).total / pools.at(-1).weight >= pool.total / pool.weight
    ) {
      const left = pools.pop();
      pool = {
        first: left.first,
        weight: left.weight + pool.weight,
        total: left.total + pool.total,
      };
    }
    pools.push(pool);
  });
  pools.forEach((pool, i) => {
    for (const item of row.slice(pool.first, pools[i + 1]?.first)) {
      item.x = pool.total / pool.weight + item.offset;
    }
  });
}

function sweep(rows, neighboursOf, reorder) {
  for (const row of rows) {
    for (const item of row) {
      const neighbours = neighboursOf(item);
      item.wish = neighbours.length > 0
        ? sum(neighbours.map((other) => other.x)) / neighbours.length
        : item.x;
    }
    // Without this pull, a long chain of lopsided blocks walks sideways.
    const strays = row.filter((item) => item.lane && Math.abs(item.wish) > FAR_FROM_AXIS);
    if (strays.length > 1) strays.forEach((box) => (box.wish *= 0.9));
    if (reorder) row.sort((a, b) => a.wish - b.wish);
    spread(row);
  }
}

/** A box follows boxes and a lane itself, so that the main chain and the lanes both run straight. */
function peersAmong(item, neighbours) {
  const peers = neighbours.filter((other) => Boolean(other.lane) === Boolean(item.lane));
  return peers.length > 0 ? peers : neighbours;
}

/** Moves each lane to one place, if every row that it crosses has room there. */
function straighten(boxes, rows) {
  for (const row of rows) {
    row.forEach((item, i) => Object.assign(item, { left: row[i - 1], right: row[i + 1] }));
  }
  const room = (other) => (other.width + LANE_WIDTH) / 2 + (other.lane ? BOX_GAP : 0);
  for (const box of boxes) {
    const cells = box.lane.slice(1);
    const low = largest(cells.map(({ left }) => (left ? left.x + room(left) : -Infinity)));
    const high = smallest(cells.map(({ right }) => (right ? right.x - room(right) : Infinity)));
    if (low <= high) { for (const cell of cells) cell.x = Math.min(Math.max(box.x, low), high); }
  }
}

/**
 * `boxes` are in topological order, with `width`, `height`, `sources` and `users`. Gives each its
 * centre `x` and `y` and its `lane`, and returns the size of the whole.
 */
function layOut(boxes) {
  if (boxes.length === 0) return { width: 0, height: 0 };
  assignRows(boxes);
  const rows = fillRows(boxes);
  const upwards = rows.toReversed();
  const items = rows.flat();
  for (const item of items) item.x = 0;
  for (let round = 0; round < 2; round++) {
    sweep(rows, (item) => item.above, true);
    sweep(upwards, (item) => item.below, true);
  }
  sweep(rows, (item) => item.above, true);
  for (let round = 0; round < 2; round++) {
    sweep(upwards, (item) => peersAmong(item, item.below), false);
    sweep(rows, (item) => peersAmong(item, item.above), false);
  }
  for (let round = 0; round < 3; round++) straighten(boxes, rows);

  const left = smallest(items.map((item) => item.x - item.width / 2)) - MARGIN;
  let top = MARGIN;
  for (const row of rows) {
    const height = largest([0, ...row.map((item) => item.height)]);
    for (const item of row) {
      Object.assign(item, { x: item.x - left, y: top + height / 2, top, bottom: top + height });
    }
    top += height + ROW_GAP;
  }
  return {
    width: largest(items.map((item) => item.x + item.width / 2)) + MARGIN,
    height: top - ROW_GAP + MARGIN,
  };
}

/** Ends at the top of the row of `to`. */
function bend(from, to) {
  const [start, end, middle] = [Math.round(from.x), Math.round(to.x), to.top - ROW_GAP / 2];
  return start === end
    ? ""
    : `V${from.bottom}C${start} ${middle} ${end} ${middle} ${end} ${to.top}`;
}

/** The SVG path from the box `source` to the boxes `users`, which share its lane. */
function wirePath(source, users) {
  if (users.length === 0) return "";
  const laneTo = (row) => Math.min(row - source.row, source.lane.length) - 1;
  const moveTo = (item) => `M${Math.round(item.x)} ${item.y + item.height / 2}`;
  const last = laneTo(largest(users.map((user) => user.row)));
  let path = moveTo(source);
  for (let i = 1; i <= last; i++) path += bend(source.lane[i - 1], source.lane[i]);
  if (last > 0) path += `V${source.lane[last].y}`;
  for (const user of users) {
    const from = source.lane[laneTo(user.row)];
    const side = user.sources.length > 1 ? user.width / 2 - 16 : 0;
    const x = user.x + Math.min(Math.max((from.x - user.x) / 3, -side), side);
    path += `${moveTo(from)}${bend(from, { x, top: user.top })}V${
      user.y - user.height / 2
    }m-3 -5l3 5l3 -5`;
  }
  return path;
}
