// Draws the graph of a stage. The browser does the scrolling, which stays smooth at any size.

const CHARACTER_WIDTH = 6.35;
const LONGEST_NAME = 34;

function boxFor(node) {
  const isSmall = node.kind === "view" || node.kind === "constant";
  const measured = node.measured && sum(node.measured.map((step) => step.microseconds));
  const microseconds = measured ?? node.predicted_us;
  const title = titleOf(node) + (node.within ? ` · ${node.within.as}` : "");
  const time = microseconds ? (measured ? "" : "~") + formatTime(microseconds) : "";
  const type = shortened(node.types.join(", "), LONGEST_NAME);
  const lines = isSmall ? [`${title} ${type}`] : [title, shortened(node.name, LONGEST_NAME), type];
  const characters = largest([title.length + time.length + 2, ...lines.map((line) => line.length)]);
  const width = Math.ceil(characters * CHARACTER_WIDTH) + 20;
  return { node, lines, time, width, height: isSmall ? 20 : 52, sources: [], users: [] };
}

/** A wire passes through the nodes that are hidden. */
function boxesFor(nodes, isShown) {
  const boxes = new Map();
  const standIns = new Map();
  for (const node of nodes) {
    const sources = [...new Set(node.sources.flatMap((source) => standIns.get(source)))];
    if (isShown(node)) {
      const box = Object.assign(boxFor(node), { sources });
      for (const source of sources) source.users.push(box);
      boxes.set(node, box);
    }
    standIns.set(node, boxes.has(node) ? [boxes.get(node)] : sources);
  }
  return boxes;
}

function drawBox(box, isNew, onclick) {
  const { node, width, height, lines } = box;
  const isRound = lines.length === 1 || node.kind === "input" || node.kind === "output";
  const frame = { width, height, rx: isRound ? 10 : 5 };
  const lineClass = (i) => (lines.length === 1 || i === 2 ? "faint" : i === 0 ? "title" : "");
  return svg(
    "g",
    {
      class: `node ${node.kind} ${node.kind === "constant" ? "" : deviceClass(node.device)}`,
      transform: `translate(${Math.round(box.x - width / 2)} ${box.y - height / 2})`,
      onclick,
    },
    svg("title", {}, node.name),
    node.kind === "fused" && svg("rect", { ...frame, x: 3, y: 3 }),
    svg("rect", { ...frame, class: "box" }),
    lines.map((line, i) =>
      svg("text", { x: 10, y: (lines.length === 1 ? 14 : 16) + 14 * i, class: lineClass(i) }, line)
    ),
    box.time && svg("text", { x: width - 8, y: 16, class: "time faint" }, box.time),
    isNew && svg("circle", { r: 6, cx: 1, cy: 1 }),
  );
}

class GraphView {
  constructor(frame, onSelect) {
    Object.assign(this, { frame, onSelect, scale: 1, marked: new Map() });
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

  draw(stage, isShown) {
    this.boxes = boxesFor(stage.nodes, isShown);
    const boxes = [...this.boxes.values()];
    this.size = layOut(boxes);
    const added = new Set(stage.added);
    for (const box of boxes) {
      box.element = drawBox(
        box,
        added.has(box.node),
        () => this.dragged > 5 || this.onSelect(box.node),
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

  centre() {
    const { left, top } = this.frame.getBoundingClientRect();
    return { x: left + this.frame.clientWidth / 2, y: top + this.frame.clientHeight / 2 };
  }

  /** Brings a point of the graph to a place in the window. */
  scroll(point, place) {
    const { left, top } = this.picture.getBoundingClientRect();
    this.frame.scrollBy(
      left + point.x * this.scale - place.x,
      top + point.y * this.scale - place.y,
    );
  }

  pointAt(place) {
    const { left, top } = this.picture.getBoundingClientRect();
    return { x: (place.x - left) / this.scale, y: (place.y - top) / this.scale };
  }

  /** The working nodes that are nearest to the middle of the window, the nearest first. */
  nodesInView() {
    const { x, y } = this.pointAt(this.centre());
    const distance = (box) => Math.hypot(box.x - x, box.y - y);
    const boxes = [...this.boxes.values()].filter((box) => box.lines.length > 1);
    return boxes.sort((a, b) => distance(a) - distance(b)).slice(0, 10).map((box) => box.node);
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
