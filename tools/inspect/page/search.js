// Finds nodes by any name that they carry, and names that a pass has removed.

const MOST_RESULTS = 60;

/** Each result has a `text`, a `note`, and a `node` or the `name` that vanished. */
function search(stage, query) {
  const wanted = query.trim().toLowerCase();
  if (!wanted) return [];
  const matches = (text) => Boolean(text) && visible(text).toLowerCase().includes(wanted);
  const isExact = (text) => visible(text).toLowerCase() === wanted;
  const results = [];
  for (const fate of data.vanished) {
    if (matches(fate.name) && stageNamed(fate.pass).index <= stage.index) {
      results.push({ text: fate.name, note: describeFate(fate), name: fate.name, rank: 1 });
    }
  }
  for (const node of stage.nodes) {
    const name = node.names.find(isExact) ?? node.names.find(matches);
    if (
      name === undefined &&
      ![titleOf(node), node.kind, node.kernel, node.device, ...(node.computes ?? [])].some(matches)
    ) continue;
    const text = name ?? labelOf(node);
    const note = [
      titleOf(node),
      text !== labelOf(node) && `in ${labelOf(node)}`,
      node.kernel && `· ${node.kernel}`,
    ];
    const rank = { view: 2, output: 2, constant: 3 }[node.kind] ?? 0;
    results.push({ text, note: note.filter(Boolean).join(" "), node, rank });
  }
  return results.sort((a, b) => isExact(b.text) - isExact(a.text) || a.rank - b.rank);
}

class SearchBox {
  constructor(input, list, { find, choose }) {
    Object.assign(this, { input, list, find, choose, rows: [] });
    input.oninput = input.onfocus = () => this.open();
    input.onblur = () => (list.hidden = true);
    input.onkeydown = (event) => this.press(event);
    list.onmousedown = (event) => event.preventDefault(); // the input keeps its focus
  }

  open() {
    const results = this.find(this.input.value);
    const pick = (result) => () => {
      this.input.blur();
      this.choose(result);
    };
    this.rows = results.slice(0, MOST_RESULTS).map((result) =>
      row(result.text, result.note, pick(result))
    );
    const count = results.length > MOST_RESULTS
      ? `The first ${MOST_RESULTS} of ${results.length}`
      : plural(results.length, "result");
    replaceContent(this.list, this.rows, row(faint(count), ""));
    this.list.hidden = !this.input.value.trim();
    this.point(0);
  }

  point(index) {
    this.index = Math.max(0, Math.min(index, this.rows.length - 1));
    this.rows.forEach((element, i) => element.classList.toggle("active", i === this.index));
    this.rows[this.index]?.scrollIntoView({ block: "nearest" });
  }

  press(event) {
    if (event.key === "Enter") this.rows[this.index]?.click();
    else if (event.key === "ArrowDown") this.point(this.index + 1);
    else if (event.key === "ArrowUp") this.point(this.index - 1);
    else return;
    event.preventDefault();
  }
}
