// Makes elements and formats numbers. Strings only ever become text nodes, so that a name from a
// model cannot become markup.

const byId = (id) => document.getElementById(id);

/** Spells out what would be invisible, or would reorder the text around it. */
function visible(text) {
  return text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (character) => "\\" + character.charCodeAt(0).toString(16).padStart(2, "0"),
  );
}

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else element.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function replaceContent(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

const faint = (text) => html("span", { class: "faint" }, text);

/** Lets a long name wrap after its slashes. */
function wrappable(text) {
  if (typeof text !== "string") return text;
  return text.split(/(?<=.\/)/).map((part) => [part, html("wbr", {})]);
}

/** A line to click on, with a note at its end. */
function row(text, note, onclick) {
  return html(
    onclick ? "button" : "div",
    { class: "row", onclick },
    html("span", {}, wrappable(text)),
    faint(note),
  );
}

/** The first of `items`, and a button for the rest. */
function limited(items, render, most = 12) {
  const rest = items.slice(most);
  const more = row(faint(`${rest.length} more…`), "", () => more.replaceWith(...rest.map(render)));
  return [items.slice(0, most).map(render), rest.length > 0 && more];
}

/** Keeps the end, where the names of a model differ. */
function shortened(text, most) {
  const shown = visible(text);
  return shown.length > most ? "…" + shown.slice(1 - most) : shown;
}

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; unit++) value /= base;
  return `${Number(value.toPrecision(3))} ${units[unit]}`.trim();
}

const formatTime = (microseconds) => scaled(microseconds, 1000, ["µs", "ms", "s"]);
const formatBytes = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const formatCount = (count) => scaled(count, 1000, ["", "k", "M", "G", "T"]);
const plural = (count, noun) => `${count} ${count === 1 ? noun : noun.replace(/y$/, "ie") + "s"}`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
