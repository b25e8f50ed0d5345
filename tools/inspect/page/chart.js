// What the charts share: axes, and marks that stand for a node.

function linearAxis(high, format, unit = 1) {
  const rough = Math.max(high, Number.MIN_VALUE) / unit / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = unit * power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const ticks = high > 0
    ? Array.from({ length: Math.floor(high / step) + 1 }, (_, i) => i * step)
    : [];
  return { share: (value) => (high > 0 ? value / high : 0), ticks, format };
}

/** Spans whole powers of ten around `values`, which are positive. */
function logarithmicAxis(values, format) {
  const first = Math.floor(Math.log10(smallest(values)));
  const last = Math.floor(Math.log10(largest(values))) + 1;
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => 10 ** (first + i));
  return { share: (value) => (Math.log10(value) - first) / (last - first), ticks, format };
}

/** `draw` is given the functions from values to pixels, and returns the marks. */
function chart({ name, title, width, height, across, up, left = 66 }, draw) {
  const [right, top, bottom] = [width - 22, 28, height - 24];
  const x = (value) => left + across.share(value) * (right - left);
  const y = (value) => bottom - up.share(value) * (bottom - top);
  const label = (at, text) => svg("text", { ...at, class: "faint" }, text);
  return svg(
    "svg",
    { width, height, class: name },
    svg("text", { x: 12, y: 17, "font-weight": 600 }, title),
    across.ticks.map((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
      label({ x: x(tick), y: bottom + 15, "text-anchor": "middle" }, across.format(tick)),
    ]),
    up.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      label({ x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.format(tick)),
    ]),
    draw(x, y),
  );
}

/** A click on it selects the node of `step`. */
function stepMark(tag, shape, { step, device = step.device, note }, actions) {
  const node = nodeOfStep(step);
  const onclick = () => node && actions.goTo(node, lastStage);
  const mark = svg(
    tag,
    { ...shape, class: `mark ${deviceClass(device)}`, onclick },
    svg("title", {}, `${step.node}: ${note}`),
  );
  mark.node = node;
  return mark;
}
