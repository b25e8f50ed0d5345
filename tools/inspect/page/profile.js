// The measured steps: when each ran, and how near it came to what its device can do.

function timelineChart(size, actions) {
  const steps = data.profile.timeline;
  const end = largest([0, ...steps.map((step) => step.start_us + step.measured_us)]);
  const laneOf = ({ kernel, device }) => (kernel === "copy" ? `${device} copy` : kernel);
  const lanes = [...new Set(steps.map(laneOf))].sort();
  const across = linearAxis(end, formatTime);
  const up = {
    share: (lane) => 1 - (lane + 0.5) / lanes.length,
    ticks: [...lanes.keys()],
    format: (lane) => shortened(lanes[lane], 18),
  };
  return chart(
    { name: "timeline", title: "Timeline, by kernel", left: 120, ...size, across, up },
    (x, y) =>
      steps.map((step) => {
        const height = Math.min((y(1) - y(0)) * 0.8, 70);
        const top = y(lanes.indexOf(laneOf(step))) - height / 2;
        const shape = {
          x: x(step.start_us),
          width: Math.max(x(step.measured_us) - x(0), 0.5),
          y: top,
          height,
        };
        const note = `${step.kernel}, ${formatTime(step.measured_us)}; predicted ${
          formatTime(step.predicted_us)
        }`;
        return stepMark("rect", shape, { step, note }, actions);
      }),
  );
}

function rooflineChart(size, actions) {
  const steps = data.profile.steps.filter((step) =>
    step.operations > 0 && step.bytes > 0 && step.measured_us > 0
  );
  if (steps.length === 0) return html("p", { class: "faint" }, "No step does arithmetic.");
  const roofs = Object.entries(data.profile.roofs).filter(([, roof]) =>
    roof.operations_per_second > 0 && roof.bytes_per_second > 0
  );
  const intensity = (step) => step.operations / step.bytes;
  const rate = (step) => (step.operations / step.measured_us) * 1e6;
  const ridge = (roof) => roof.operations_per_second / roof.bytes_per_second;
  const across = logarithmicAxis(
    [...steps.map(intensity), ...roofs.map(([, roof]) => ridge(roof))],
    formatCount,
  );
  const [first, last] = [across.ticks[0], across.ticks.at(-1)];
  const corners = roofs.flatMap((
    [, roof],
  ) => [roof.operations_per_second, roof.bytes_per_second * first]);
  const up = logarithmicAxis([...steps.map(rate), ...corners], formatCount);
  const longest = largest(steps.map((step) => step.measured_us));
  const title = "Roofline: operations a second, by operations a byte";
  return chart({ name: "roofline", title, ...size, across, up }, (x, y) => [
    roofs.map(([device, roof]) => {
      const d = `M${x(first)} ${y(roof.bytes_per_second * first)}L${x(ridge(roof))} ${
        y(roof.operations_per_second)
      }H${x(last)}`;
      const note = `${device}: ${formatCount(roof.operations_per_second)} operations/s, ${
        formatBytes(roof.bytes_per_second)
      }/s`;
      return svg("path", { class: `roof ${deviceClass(device)}`, d }, svg("title", {}, note));
    }),
    // The small ones come last, and so stay within reach.
    steps.toSorted((a, b) => b.measured_us - a.measured_us).map((step) => {
      const shape = {
        cx: x(intensity(step)),
        cy: y(rate(step)),
        r: 2.5 + 4.5 * Math.sqrt(step.measured_us / longest),
      };
      const note = `${formatTime(step.measured_us)}, ${formatCount(rate(step))} operations/s`;
      return stepMark("circle", shape, { step, note }, actions);
    }),
  ]);
}

function profileCharts({ width, height }, actions) {
  if (!data.profile) {
    return html("p", { class: "faint" }, "Nothing was measured. Dump with --profile to see this.");
  }
  const part = Math.floor(width * 0.52);
  return [
    timelineChart({ width: part, height }, actions),
    rooflineChart({ width: width - part, height }, actions),
  ];
}
