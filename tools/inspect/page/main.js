// Holds what is shown, and connects the parts of the page.

const state = {
  stage: null,
  node: null,
  tab: data.profile ? "profile" : null,
};
const graph = new GraphView(byId("graph"), (box) => (box.scope ? unfold(box) : select(box.nodes[0])));
const actions = { select, goTo, goToName, showWork, fold };
const tabs = {
  arena: {
    draw: arenaCharts,
    caption: "Offset by step. A box is a buffer, and the line is the bytes that are live.",
  },
  profile: { draw: profileCharts, caption: "A dot's area grows with its time." },
};

const isShown = (node) => byId(`show-${node.kind}`)?.checked ?? true;

function find(query) {
  const results = search(state.stage, query);
  graph.mark("match", results.map((result) => result.node));
  return results;
}

function drawStage(stage) {
  state.stage = stage;
  graph.draw(stage, isShown, byId("folds").checked);
  find(byId("search").value);
  [...byId("stages").children].forEach((button, i) =>
    button.classList.toggle("active", i === stage.index)
  );
  byId("previous").disabled = stage.index === 0;
  byId("next").disabled = stage === lastStage;
}

function select(node, notice) {
  state.node = node;
  graph.select(node);
  markCharts();
  const details = node ? nodeDetails(node, state.stage, actions) : stageDetails(state.stage, actions);
  replaceContent(byId("details"), notice && html("p", { class: "notice" }, notice), details);
  byId("details").scrollTop = 0;
}

function goTo(node, stage = state.stage, notice) {
  const wasHidden = node && !isShown(node);
  if (wasHidden) byId(`show-${node.kind}`).checked = true;
  const wasFolded = node && foldedScopeOf(node);
  if (wasFolded) { for (const scope of scopesOf(node)) scope.isOpen = true; }
  if (wasHidden || wasFolded || stage !== state.stage) drawStage(stage);
  select(node, notice);
  if (node) graph.reveal(node);
  byId("charts").querySelector(".selected")?.scrollIntoView({
    block: "nearest",
    inline: "nearest",
  });
}

function goToName(stage, name) {
  const fate = fates.get(name);
  const hasVanished = fate && stageNamed(fate.pass).index <= stage.index;
  goTo(bearerOf(stage, name), stage, hasVanished && `${name} ${describeFate(fate)}.`);
}

/** Shows a routed node, or on an earlier stage the node that gave it its name. */
function showWork(node) {
  goTo(state.stage === lastStage ? node : bearerOf(state.stage, node.name));
}

/** The block's first node takes the place of its box. */
function unfold(box) {
  const place = graph.placeOf(box);
  for (const scope of commonScopes(box.nodes)) scope.isOpen = true;
  drawStage(state.stage);
  select(state.node);
  graph.scroll(graph.boxes.get(box.nodes[0]), place);
}

function fold(scope) {
  scope.isOpen = false;
  byId("folds").checked = true;
  drawStage(state.stage);
  select(null);
  graph.reveal(state.stage.nodes.find((node) => isShown(node) && scopesOf(node).includes(scope)));
}

/** Keeps the same part of the model in view, and the same work selected. */
function showStage(stage) {
  if (!stage) return;
  const counterpart = (
    node,
  ) => (stage.nodes === state.stage.nodes ? node : bearerOf(stage, node.name));
  const isUsable = (node) => node && isShown(node);
  const selected = [state.node && counterpart(state.node)].find(isUsable) ?? null;
  const anchor = selected ?? graph.nodesInView().map(counterpart).find(isUsable);
  drawStage(stage);
  select(selected);
  if (anchor) graph.scroll(graph.boxes.get(anchor), graph.centre());
}

function markCharts() {
  for (const mark of byId("charts").querySelectorAll(".mark")) {
    const isSelected = state.node !== null && mark.node === state.node;
    mark.classList.toggle("selected", isSelected);
    if (isSelected) mark.parentNode.append(mark); // in front of the others
  }
}

function drawCharts() {
  const frame = byId("charts");
  frame.hidden = state.tab === null;
  for (const name of Object.keys(tabs)) {
    byId(`tab-${name}`).classList.toggle("active", name === state.tab);
  }
  byId("caption").textContent = tabs[state.tab]?.caption ?? "";
  if (frame.hidden) return;
  replaceContent(
    frame,
    tabs[state.tab].draw(
      { width: frame.clientWidth - 1, height: frame.offsetHeight - 10 },
      actions,
    ),
  );
  markCharts();
}

function drawHeader() {
  document.title = `${visible(data.model)} · Turnout`;
  byId("model").textContent = shortened(data.model, 48);
  const count = (kind) => lastStage.nodes.filter((node) => node.kind === kind).length;
  const parts = data.plan && [
    plural(count("fused"), "fused group"),
    plural(data.kernels.length, "kernel"),
    plural(count("copy"), "copy"),
    `${formatTime(data.plan.predicted_ms * 1e3)} predicted`,
    data.profile && `${formatTime(data.profile.median_ms * 1e3)} measured`,
  ];
  byId("summary").textContent = (parts || []).filter(Boolean).join(" · ");
  const key = (style, text) => html("span", {}, html("i", { class: style }), text);
  replaceContent(
    byId("legend"),
    devices.map((device) => key(`key-device ${deviceClass(device)}`, device)),
    [key("key-fused", "fused"), key("key-copy", "Copy"), key("key-contiguize", "Contiguize")],
    stages.length > 1 && key("key-new", "new"),
  );
}

function stageButton(stage) {
  const onclick = () => {
    state.node = null;
    showStage(stage);
  };
  return html(
    "button",
    { class: "row", onclick, title: nodeCount(stage) },
    html("span", { class: stage.unchanged ? "faint" : "" }, stage.name),
    (stage === sourceStage || stage.name === "import") && faint(nodeCount(stage)),
    stage.added.length > 0 && html("span", { class: "added" }, `+${stage.added.length}`),
    stage.removed.length > 0 && html("span", { class: "removed" }, `−${stage.removed.length}`),
  );
}

function connectControls() {
  const step = (by) => showStage(stages[state.stage.index + by]);
  byId("previous").onclick = () => step(-1);
  byId("next").onclick = () => step(1);
  for (const id of ["show-view", "show-constant", "folds"]) byId(id).onchange = () => step(0);
  byId("zoom-in").onclick = () => graph.zoom(1.4);
  byId("zoom-out").onclick = () => graph.zoom(1 / 1.4);
  byId("zoom-fit").onclick = () => graph.toggleFit();
  for (const name of Object.keys(tabs)) {
    byId(`tab-${name}`).onclick = () => {
      state.tab = state.tab === name ? null : name;
      drawCharts();
    };
  }
  const choose = ({ node, name }) => (node ? goTo(node) : goToName(state.stage, name));
  new SearchBox(byId("search"), byId("results"), { find, choose });
  const keys = new Map([
    ["ArrowLeft", () => step(-1)],
    ["ArrowRight", () => step(1)],
    ["Escape", () => select(null)],
    ["/", () => byId("search").select()],
  ]);
  document.onkeydown = (event) => {
    if (
      event.target === byId("search") || event.altKey || event.ctrlKey || event.metaKey ||
      !keys.has(event.key)
    ) return;
    event.preventDefault();
    keys.get(event.key)();
  };
  window.onresize = drawCharts;
}

assignTimes();
drawHeader();
replaceContent(byId("stages"), stages.map(stageButton));
connectControls();
drawCharts();
// A dump that ends early was asked for its last stage.
drawStage(data.plan ? stages[0] : lastStage);
select(null);
graph.showStart();
