// Each arena as a chart: a buffer spans the steps for which it lives, and the bytes that it takes.

function arenaChart({ device, bytes, buffers }, size, actions) {
  const { steps } = data.plan;
  const live = steps.map(() => 0);
  for (const buffer of buffers) {
    for (let step = buffer.first; step <= buffer.last; step++) live[step] += buffer.bytes;
  }
  const across = linearAxis(Math.max(steps.length, 5), String);
  const up = linearAxis(bytes, formatBytes, 1024 ** Math.floor(Math.log2(bytes) / 10));
  const peak = Math.round((100 * largest(live)) / bytes);
  const title = `${device}: ${formatBytes(bytes)}, peak ${peak}%`;
  return chart({ name: "arena", title, ...size, across, up }, (x, y) => [
    buffers.map(({ offset, bytes: length, first, last }) => {
      const height = Math.max(y(0) - y(length), 1.5);
      const shape = { x: x(first), width: x(last + 1) - x(first), y: y(offset) - height, height };
      const note = `${formatBytes(length)} at ${offset}, from step ${first} to ${last}, ${
        steps[last].node
      }`;
      return stepMark("rect", shape, { step: steps[first], device, note }, actions);
    }),
    svg("path", {
      class: "live",
      d: `M${x(0)} ${y(0)}` + live.map((total, i) => `V${y(total)}H${x(i + 1)}`).join(""),
    }),
  ]);
}

function arenaCharts({ width, height }, actions) {
  if (!data.plan) {
    return html(
      "p",
      { class: "faint" },
      "Memory is planned after routing. Dump without --after to see it.",
    );
  }
  const { arenas } = data.plan;
  if (arenas.length === 0) {
    return html("p", { class: "faint" }, "This plan needs no working memory.");
  }
  const weightOf = (arena) => Math.sqrt(arena.buffers.length) + 4;
  const unit = width / sum(arenas.map(weightOf));
  return arenas.map((arena) => {
    const share = Math.max(Math.floor(unit * weightOf(arena)), arena.buffers.length * 3);
    return arenaChart(arena, { width: share, height }, actions);
  });
}
