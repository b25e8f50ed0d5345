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
  const seconds = total("microseconds") / 1e6;
  const rate = (key, format, unit) =>
    seconds > 0 && total(key) > 0 &&
    `${format(total(key))}, at ${format(total(key) / seconds)}${unit}`;
  return [
    [
      "measured",
      `${formatTime(total("microseconds"))} in ${total("launches")} ${
        total("launches") === 1 ? "launch" : "launches"
      }`,
    ],
    ["roofline", total("floor_us") > 0 && formatTime(total("floor_us"))],
    ["operations", rate("operations", formatCount, "/s")],
    ["traffic", rate("bytes", formatBytes, "/s")],
  ];
}

function nodeDetails(node, actions) {
  const link = (other, note) => row(labelOf(other), note, () => actions.goTo(other));
  const operand = ({ node: other, result }) => {
    const text = other.kind === "constant" ? faint("constant") : labelOf(other);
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
  const chips = [node.kind === "fused" ? `fused ${node.op}` : titleOf(node), node.device].filter(
    Boolean,
  );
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
      ["result", node.types.join(", ")],
      ["computes", counted.join(", ")],
      [
        "moves",
        node.bytes !== undefined &&
        formatBytes(node.bytes) + (node.from ? ` from ${node.from} to ${node.to}` : ""),
      ],
      node.within && [`in ${node.within.as} of`, link(node.within.node, "")],
      ...Object.entries(node.attributes),
    ]),
    section(
      "Chosen route",
      node.kernel && facts([
        ["kernel", html("b", {}, node.kernel)],
        ["predicted", formatTime(node.predicted_us)],
        ...(node.measured ? measurements(node.measured) : []),
      ]),
      node.code?.map(kernelListing),
    ),
    section("Rejected routes", limited(node.rejected ?? [], rejection, 5)),
    section("Origins", limited(node.origins, origin), node.body && bodyListing(node.body)),
    section("Operands", limited(node.inputs, operand)),
    section("Results of its subgraphs", limited(node.results, operand)),
    section("Used by", limited(node.users, (user) => link(user, titleOf(user)))),
  ];
}

function planDetails(stage, actions) {
  const { routes, route, sizes } = data.plan;
  const timeOf = (
    node,
  ) => (data.profile
    ? sum((node.measured ?? []).map((step) => step.microseconds))
    : node.predicted_us ?? 0);
  const slowest = stage.nodes.filter(timeOf).sort((a, b) => timeOf(b) - timeOf(a));
  const routeRow = (other) =>
    row(
      [other.devices, other.devices === route && faint(" (shown)")],
      formatTime(other.predicted_ms * 1e3),
    );
  return [
    section("Routes, as predicted", routes.map(routeRow)),
    section(
      "At the sizes",
      facts(Object.entries(sizes).map(([name, size]) => [name, String(size)])),
    ),
    section(
      `Slowest, as ${data.profile ? "measured" : "predicted"}`,
      limited(
        slowest,
        (node) => row(labelOf(node), formatTime(timeOf(node)), () => actions.goTo(node)),
        8,
      ),
    ),
  ];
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
  const count = plural(stage.nodes.length, "node");
  return [
    html("h1", {}, `After ${stage.name}`),
    html(
      "p",
      { class: "faint" },
      stage.unchanged
        ? `${count}. This pass changed nothing.`
        : `${count}. Click one for its details.`,
    ),
    data.plan && stage === lastStage && planDetails(stage, actions),
    section(`Added (${stage.added.length})`, limited(ordered(stage.added), change(stage))),
    section(`Removed (${stage.removed.length})`, limited(ordered(stage.removed), change(before))),
    section(`Names that vanished (${vanished.length})`, limited(vanished, fateRow)),
  ];
}
