// The data of the page: its stages, what each changed, and what became of each name.

const data = JSON.parse(byId("data").textContent);
const fates = new Map(data.vanished.map((fate) => [fate.name, fate]));
const devices = [...new Set(data.nodes.flatMap((node) => [node.device, node.to]))].filter(Boolean)
  .sort();
const hues = [...new Set(["cpu", ...devices])];

/** The host has the same colour on every page. */
const deviceClass = (device) => (device ? `device-${hues.indexOf(device) % 5}` : "");

/** Its nodes refer to each other directly, and each output is a node too. */
function readStage(stored) {
  const nodes = stored.nodes.map((use, id) => ({ ...data.nodes[use.node], id, users: [] }));
  const follow = (references = []) =>
    references.map(([id, result]) => ({ node: nodes[id], result }));
  stored.nodes.forEach((use, id) => {
    nodes[id].inputs = follow(use.inputs);
    nodes[id].results = follow(use.results);
    nodes[id].within = use.within && { node: nodes[use.within.node], as: use.within.as };
  });
  for (const { name, value } of stored.outputs) {
    const types = [nodes[value[0]].types[value[1]]];
    const blank = { origins: [], attributes: {}, results: [], users: [] };
    nodes.push({
      ...blank,
      id: nodes.length,
      name,
      op: "output",
      kind: "output",
      types,
      inputs: follow([value]),
    });
  }
  for (const node of nodes) {
    node.sources = [...new Set([...node.inputs, ...node.results].map((input) => input.node))];
    for (const source of node.sources) source.users.push(node);
    node.names = [
      ...new Set([node.name, ...node.origins, ...(node.body ?? []).map((member) => member.name)]),
    ];
  }
  return nodes;
}

/** The nodes of `after` that `before` has no match for. Binding a kernel does not make a node new. */
function difference(after, before) {
  const keyOf = (node) => {
    const attributes = node.kind === "operation" || node.kind === "view" ? node.attributes : null;
    return (node.key ??= JSON.stringify([node.kind, node.op, node.name, node.types, attributes]));
  };
  const counts = new Map();
  for (const node of before) counts.set(keyOf(node), (counts.get(keyOf(node)) ?? 0) + 1);
  return after.filter((node) => {
    const left = counts.get(keyOf(node)) ?? 0;
    counts.set(keyOf(node), left - 1);
    return left <= 0;
  });
}

const stages = [];
for (const stored of data.stages) {
  const before = stages.at(-1)?.nodes;
  const nodes = stored.unchanged ? before : readStage(stored);
  // The operators of ONNX have no match among those of the import.
  const changed = before && !stored.unchanged && stored.name !== "import";
  stages.push({
    name: stored.name,
    index: stages.length,
    nodes,
    unchanged: Boolean(stored.unchanged),
    added: changed ? difference(nodes, before) : [],
    removed: changed ? difference(before, nodes) : [],
  });
}
const lastStage = stages.at(-1);
const stageNamed = (name) => stages.find((stage) => stage.name === name);
const sourceStage = stageNamed("model");

/** The node that does the work of `name`. A view or a constant often shares that name. */
function bearerOf(stage, name) {
  const ranks = { fused: 0, operation: 1, control: 1, input: 1, view: 3, constant: 4, output: 5 };
  for (const seen = new Set(); name && !seen.has(name); name = fates.get(name)?.heir) {
    seen.add(name);
    const bearers = stage.nodes.filter((node) => node.names.includes(name));
    if (bearers.length > 0) {
      return bearers.sort((a, b) => (ranks[a.kind] ?? 2) - (ranks[b.kind] ?? 2))[0];
    }
  }
  return null;
}

function describeFate({ pass, how, heir }) {
  const phrases = {
    merged: `${heir} has the same value`,
    absorbed: `${heir} took over its work`,
    folded: `known while compiling${heir ? `, for ${heir}` : ""}`,
    unused: "nothing needs its result at run time",
  };
  return `vanished in ${pass}: ${phrases[how]}`;
}

/** Steps know a node by its name and its kernel. A batch adds to the name of its first member. */
function nodeOfStep(step) {
  if (step.routed === undefined) {
    nodeOfStep.byName ??= Map.groupBy(
      lastStage.nodes.filter((node) => node.kernel),
      (node) => node.name,
    );
    const { byName } = nodeOfStep;
    const named = byName.get(step.node) ?? byName.get(step.node.replace(/ and \d+ like it$/, "")) ??
      [];
    const alike = named.filter((node) => node.kernel === step.kernel);
    step.routed = alike.find((node) => node.code?.includes(step.code)) ?? alike[0] ?? named[0] ??
      null;
  }
  return step.routed;
}

function titleOf(node) {
  if (node.kind === "copy") return `Copy to ${node.attributes.to}`;
  if (node.kind === "contiguize") return "Contiguize";
  if (node.ranks) return `${node.label} of ${formatBytes(node.bytes)}`;
  return node.label ?? node.op;
}

/** ONNX does not count a model's inputs, outputs and initializers as nodes. */
function nodeCount(stage) {
  const counts = (node) =>
    stage !== sourceStage || !["input", "output", "initializer"].includes(node.op);
  return plural(stage.nodes.filter(counts).length, "node");
}

const typesOf = (node) => node.types.filter(Boolean).join(", ");

/** A node of the model shows the time of the kernels that bear its name. */
function assignTimes() {
  for (const step of data.profile?.steps ?? []) {
    const node = nodeOfStep(step);
    if (node) (node.measured ??= []).push(step);
  }
  const written = new Map(
    sourceStage?.nodes.filter((node) => node.kind === "operation").map((node) => [node.name, node]),
  );
  for (const node of lastStage.nodes) {
    node.microseconds = data.profile
      ? sum((node.measured ?? []).map((step) => step.measured_us))
      : node.predicted_us ?? 0;
    const source = written.get(node.name);
    if (source) source.microseconds = (source.microseconds ?? 0) + node.microseconds;
  }
}
