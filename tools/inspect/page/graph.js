// Draws the graph of a stage. The browser does the scrolling, which stays smooth at any size.

const CHARACTER_WIDTH = 6.35;
const LONGEST_NAME = 34;
const LONGEST_TYPE = 44;

function sizedBox(nodes, lines) {
  const microseconds = sum(nodes.map((node) => node.microseconds ?? 0));
  const time = microseconds ? (data.profile ? "" : "~") + formatTime(microseconds) : "";
  const characters = largest([
    lines[0].length + time.length + 2,
    ...lines.map((line) => line.length),
  ]);
  const width = Math.ceil(characters * CHARACTER_WIDTH) + 20;
  return { nodes, lines, time, width, height: lines.length === 1 ? 20 : 52, users: [] };
}

function nodeBox(node) {
  const title = titleOf(node) + (node.within ? ` · ${node.within.as}` : "");
  const type = shortened(typesOf(node), LONGEST_TYPE);
  const isSmall = node.kind === "view" || node.kind === "constant";
  const lines = isSmall ? [`${title} ${type}`] : [title, shortened(node.name, LONGEST_NAME), type];
  return { ...sizedBox([node], lines), kind: node.kind, name: node.name, device: node.device };
}

function blockBox(nodes) {
  const scopes = commonScopes(nodes);
  const scope = scopes.at(-1);
  const repeats = new Set(nodes.map((node) => scopesOf(node)[scopes.length])).size;
  const lines = [
    shortened(scope.name, LONGEST_NAME) + (scope.isSeries ? ` ×${repeats}` : ""),
    scope.path === scope.name ? "" : shortened(scope.path, LONGEST_NAME),
    plural(nodes.length, "node") + "  ", // room for the plus sign
  ];
  const used = new Set(nodes.map((node) => node.device).filter(Boolean));
  const device = used.size === 1 ? [...used][0] : undefined;
  return { ...sizedBox(nodes, lines), kind: "block", name: scope.path, device, scope };
}

/** A wire passes through the nodes that are hidden. */
function boxesFor(nodes, isShown, folds) {
  const sources = new Map();
  const standIns = new Map();
  for (const node of nodes) {
    const read = [...new Set(node.sources.flatMap((source) => standIns.get(source)))];
    if (isShown(node)) sources.set(node, read);
    standIns.set(node, isShown(node) ? [node] : read);
  }
  const boxes = new Map();
  for (const part of partition(sources, (node) => (folds && foldedScopeOf(node)) || node)) {
    const box = part.length === 1 ? nodeBox(part[0]) : blockBox(part);
    const read = part.flatMap((node) => sources.get(node)).map((source) => boxes.get(source));
    box.sources = [...new Set(read.filter(Boolean))];
    for (const source of box.sources) source.users.push(box);
    for (const node of part) boxes.set(node, box);
  }
  return boxes;
}

function drawBox(box, isNew, onclick) {
  const { kind, width, height, lines } = box;
  const isRound = lines.length === 1 || kind === "input" || kind === "output";
  const frame = { width, height, rx: isRound ? 10 : 5 };
  const lineClass = (i) => (lines.length === 1 || i === 2 ? "faint" : i === 0 ? "title" : "");
  return svg(
    "g",
    {
      class: `node ${kind} ${kind === "constant" ? "" : deviceClass(box.device)}`,
      transform: `translate(${Math.round(box.x - width / 2)} ${box.y - height / 2})`,
      onclick,
    },
    svg("title", {}, box.name, box.scope && ". Click to open it."),
    box.scope?.isSeries && svg("rect", { ...frame, x: 8, y: 8 }),
    box.scope?.isSeries && svg("rect", { ...frame, x: 4, y: 4 }),
    kind === "fused" && svg("rect", { ...frame, x: 3, y: 3 }),
    svg("rect", { ...frame, class: "box" }),
    lines.map((line, i) =>
      svg("text", { x: 10, y: (lines.length === 1 ? 14 : 16) + 14 * i, class: lineClass(i) }, line)
    ),
    box.time && svg("text", { x: width - 8, y: 16, class: "time faint" }, box.time),
    box.scope && svg("text", { x: width - 8, y: 44, class: "time title" }, "+"),
    isNew && svg("circle", { r: 6, cx: 1, cy: 1 }),
  );
}

class GraphView {
  constructor(frame, onClick) {
    Object.assign(this, { frame, onClick, scale: 1, marked: new Map() });
    frame.addEventListener("wheel", (event) => this.zoomByWheel(event), { passive: false });
    frame.onpointerdown = () => (this.dragged = 0);
    frame.onpointermove = (event) => {
      if (event.buttons !== 1 || event.pointerType !== "mouse") return;
      if (event.target === frame && this.isOnScrollbar(event)) return;
      this.dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      frame.scrollBy(-event.movementX, -event.movementY);
    };
  }

  isOnScrollbar(event) {
    return event.offsetX >= this.frame.clientWidth || event.offsetY >= this.frame.clientHeight;
  }

  draw(stage, isShown, folds) {
    this.boxes = boxesFor(stage.nodes, isShown, folds);
    const boxes = [...new Set(this.boxes.values())];
    this.size = layOut(boxes);
    const added = new Set(stage.added);
    for (const box of boxes) {
      box.element = drawBox(
        box,
        box.nodes.some((node) => added.has(node)),
        () => this.dragged > 5 || this.onClick(box),
      );
    }
    const wires = boxes.map((box) => svg("path", { class: "wire", d: wirePath(box, box.users) }));
    this.selectedWires = svg("path", { class: "wire selected" });
    const viewBox = `0 0 ${this.size.width} ${this.size.height}`;
    this.picture = svg(
      "svg",
      { viewBox },
      wires,
      this.selectedWires,
      boxes.map((box) => box.element),
    );
    this.resize();
    this.frame.replaceChildren(this.picture);
  }

  resize() {
    this.picture.setAttribute("width", this.size.width * this.scale);
    this.picture.setAttribute("height", this.size.height * this.scale);
    this.picture.classList.toggle("distant", this.scale < 0.35);
  }

  /** Gives the class `name` to these nodes alone. */
  mark(name, nodes) {
    for (const element of this.marked.get(name) ?? []) element.classList.remove(name);
    const elements = nodes.map((node) => this.boxes.get(node)?.element).filter(Boolean);
    for (const element of elements) element.classList.add(name);
    this.marked.set(name, elements);
  }

  select(node) {
    this.mark("selected", [node]);
    const box = this.boxes.get(node);
    const paths = box
      ? [wirePath(box, box.users), ...box.sources.map((source) => wirePath(source, [box]))]
      : [];
    this.selectedWires.setAttribute("d", paths.join(""));
  }

  reveal(node) {
    if (this.scale < 0.5) this.zoom(1 / this.scale);
    const box = this.boxes.get(node);
    if (box) this.scroll(box, this.centre());
  }

  /** The top of the graph: its middle, or of a wide one the first node. */
  showStart() {
    const first = [...this.boxes.values()][0];
    const x = this.size.width <= this.frame.clientWidth * 1.5 ? this.size.width / 2 : first?.x ?? 0;
    this.scroll({ x, y: 0 }, this.centre());
  }

  centre() {
    const { left, top } = this.frame.getBoundingClientRect();
    return { x: left + this.frame.clientWidth / 2, y: top + this.frame.clientHeight / 2 };
  }

  /** Brings a point of the graph to a place in the window. */
  scroll(point, place) {
    const { x, y } = this.placeOf(point);
    this.frame.scrollBy(x - place.x, y - place.y);
  }

  placeOf(point) {
    const { left, top } = this.picture.getBoundingClientRect();
    return { x: left + point.x * this.scale, y: top + point.y * this.scale };
  }

  pointAt(place) {
    const { left, top } = this.picture.getBoundingClientRect();
    return { x: (place.x - left) / this.scale, y: (place.y - top) / this.scale };
  }

  /** The working nodes that are nearest to the middle of the window, the nearest first. */
  nodesInView() {
    const { x, y } = this.pointAt(this.centre());
    const distance = (box) => Math.hypot(box.x - x, box.y - y);
    const boxes = [...new Set(this.boxes.values())].filter((box) => box.lines.length > 1);
    return boxes.sort((a, b) => distance(a) - distance(b)).slice(0, 10).map((box) => box.nodes[0]);
  }

  fittingScale() {
    return Math.min(
      1,
      this.frame.clientWidth / this.size.width,
      this.frame.clientHeight / this.size.height,
    );
  }

  zoom(factor, place = this.centre()) {
    const point = this.pointAt(place);
    this.scale = Math.min(Math.max(this.scale * factor, Math.min(this.fittingScale(), 0.3)), 2.5);
    this.resize();
    this.scroll(point, place);
  }

  zoomByWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoom(Math.exp(-event.deltaY / 400), { x: event.clientX, y: event.clientY });
  }

  toggleFit() {
    const fitting = this.fittingScale();
    this.zoom((this.scale > fitting * 1.05 ? fitting : 1) / this.scale);
  }
}
