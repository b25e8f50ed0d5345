// The panel on the right: all about one node, or else what the stage changed.

function section(title, ...content) {
  return content.flat(Infinity).some(Boolean) && [html("h2", {}, title), content];
}

function facts(pairs) {
  const known = pairs.filter((pair) => pair?.[1]);
  return known.length > 0 &&
    html("dl", {}, known.map(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]));
}

const labelOf = (node) => node.name || node.op;

/** Its text is laid out only once it is opened. */
function listing(title, text) {
  const block = html("pre", {});
  const ontoggle =
    () => (block.textContent = text.split(/\r?\n/).map((line) =>
      line.split("\t").map(visible).join("\t")
    ).join("\n"));
  return html("details", { ontoggle }, html("summary", {}, title), block);
}

function kernelListing(number) {
  const { language, text, cut } = data.kernels[number];
  const rest = cut
    ? `\n… turnout dump MODEL --format ${language} --kernel ${number} prints all of it`
    : "";
  return listing(`Kernel ${number}, as ${language === "mlir" ? "MLIR" : "assembly"}`, text + rest);
}

function bodyListing(body) {
  const lines = body.map(({ op, inputs, types, name }, i) => {
    const operands = inputs.map(([id]) => `%${id}`).join(", ");
    return visible(`%${i} = ${op}(${operands}) : ${types.join(", ")}  ${name}`);
  });
  return listing("The fused graph", lines.join("\n"));
}

function measurements(steps) {
  const total = (key) => sum(steps.map((step) => step[key]));
  const seconds = total("measured_us") / 1e6;
  const rate = (key, format, unit) =>
    seconds > 0 && total(key) > 0 &&
    `${format(total(key))}, at ${format(total(key) / seconds)}${unit}`;
  return [
    [
      "measured",
      `${formatTime(total("measured_us"))} in ${total("launches")} ${
        total("launches") === 1 ? "launch" : "launches"
      }`,
    ],
    ["roofline", total("floor_us") > 0 && formatTime(total("floor_us"))],
    ["operations", rate("operations", formatCount, "/s")],
    ["traffic", rate("bytes", formatBytes, "/s")],
  ];
}

function foldSection(scopes, actions) {
  const scopeRow = (scope) => row(scope.path, "fold", () => actions.fold(scope));
  return section("Open blocks", limited(scopes, scopeRow, 6));
}

/** What the compiler made of a node of the model. */
function outcome({ name }, actions) {
  const bearer = bearerOf(lastStage, name);
  const fate = fates.get(name);
  return section(
    `After ${lastStage.name}`,
    fate && html("p", { class: "faint" }, `It ${describeFate(fate)}.`),
    bearer && row(labelOf(bearer), bearer.kernel ?? titleOf(bearer), () => actions.goTo(bearer, lastStage)),
  );
}

function nodeDetails(node, stage, actions) {
  const link = (other, note) => row(labelOf(other), note, () => actions.goTo(other));
  const operand = ({ node: other, result }) => {
    const isNameless = other.kind === "constant" && other.op !== "initializer";
    const text = isNameless ? faint("constant") : labelOf(other);
    return row(text, other.types[result], () => actions.goTo(other));
  };
  const counted = [...Map.groupBy(node.computes ?? [], String)].map((
    [op, all],
  ) => (all.length > 1 ? `${op} ×${all.length}` : op));
  const origin = (name) => {
    const fate = fates.get(name);
    return row(
      name,
      fate ? `in ${fate.pass}` : "",
      stages.length > 1 ? () => actions.goToName(stages[0], name) : null,
    );
  };
  const rejection = ({ kernel, reason }) =>
    html("p", {}, html("b", {}, kernel), " ", faint(reason));
  const chips = [titleOf(node), node.kind === "fused" && "fused", node.device].filter(Boolean);
  return [
    html("button", {
      class: "close",
      title: "Back to the pass (Escape)",
      onclick: () => actions.select(null),
    }, "×"),
    html("h1", {}, wrappable(labelOf(node))),
    html(
      "p",
      { class: deviceClass(node.device) },
      chips.map((text) => html("span", { class: "chip" }, text)),
    ),
    facts([
      ["result", typesOf(node)],
      ["computes", counted.join(", ")],
      [
        "moves",
        node.bytes !== undefined &&
        formatBytes(node.bytes) + (node.from ? ` from ${node.from} to ${node.to}` : "") +
          (node.ranks ? ` among ${node.ranks} ranks` : ""),
      ],
      node.within && [`in ${node.within.as} of`, link(node.within.node, "")],
      ...Object.entries(node.attributes),
    ]),
    stage === sourceStage && node.kind === "operation" && outcome(node, actions),
    section(
      "Chosen kernel",
      node.kernel && facts([
        ["kernel", html("b", {}, node.kernel)],
        ["predicted", formatTime(node.predicted_us)],
        ...(node.measured ? measurements(node.measured) : []),
      ]),
      node.code?.map(kernelListing),
    ),
    section("Rejected kernels", limited(node.rejected ?? [], rejection, 5)),
    section("Origins", limited(node.origins, origin), node.body && bodyListing(node.body)),
    section("Operands", limited(node.inputs, operand)),
    section("Results of its subgraphs", limited(node.results, operand)),
    section("Used by", limited(node.users, (user) => link(user, titleOf(user)))),
    foldSection(scopesOf(node).filter((scope) => scope.isOpen && scope.size > 1), actions),
  ];
}

function planDetails(actions) {
  const { routes, route, sizes } = data.plan;
  const slowest = lastStage.nodes.filter((node) => node.microseconds > 0)
    .sort((a, b) => b.microseconds - a.microseconds);
  const routeRow = (other) =>
    row(
      [other.devices, other.devices === route && faint(" (shown)")],
      formatTime(other.predicted_ms * 1e3),
    );
  return [
    section("Devices, as predicted", routes.map(routeRow)),
    section(
      "At the sizes",
      facts(Object.entries(sizes).map(([name, size]) => [name, String(size)])),
      data.plan.guesses_sizes &&
        html("p", { class: "faint" }, "Some sizes depend on the data. Predictions and memory guess them."),
    ),
    section(
      `Slowest, as ${data.profile ? "measured" : "predicted"}`,
      limited(
        slowest,
        (node) => row(labelOf(node), formatTime(node.microseconds), () => actions.showWork(node)),
        8,
      ),
    ),
  ];
}

function operatorCounts(stage) {
  const operations = stage.nodes.filter((node) => node.kind === "operation");
  const counts = [...Map.groupBy(operations, titleOf)].sort((a, b) => b[1].length - a[1].length);
  return section("Operators", limited(counts, ([op, nodes]) => row(op, String(nodes.length)), 8));
}

function stageDetails(stage, actions) {
  const before = stages[stage.index - 1];
  // Constants come last, since they are many and say little.
  const ordered = (nodes) =>
    nodes.toSorted((a, b) => (a.kind === "constant") - (b.kind === "constant"));
  const change = (owner) => (node) =>
    row(labelOf(node), titleOf(node), () => actions.goTo(node, owner));
  const vanished = data.vanished.filter((fate) => fate.pass === stage.name);
  const fateRow = (fate) => row(fate.name, fate.how, () => actions.goToName(stage, fate.name));
  const count = nodeCount(stage);
  return [
    html("h1", {}, stage === sourceStage ? "The model as written" : `After ${stage.name}`),
    html(
      "p",
      { class: "faint" },
      stage.unchanged
        ? `${count}. This pass changed nothing.`
        : `${count}. Click one for its details.`,
    ),
    data.plan && (stage === lastStage || stage.index === 0) && planDetails(actions),
    stage === sourceStage && operatorCounts(stage),
    section(`Added (${stage.added.length})`, limited(ordered(stage.added), change(stage))),
    section(`Removed (${stage.removed.length})`, limited(ordered(stage.removed), change(before))),
    section(`Names that vanished (${vanished.length})`, limited(vanished, fateRow)),
    foldSection(openScopes(), actions),
  ];
}
