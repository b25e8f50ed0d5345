// Folds the scopes in a model's names, such as `/encoder/layer.3/`, into one box each. Scopes whose
// names differ only in a number are repeated blocks, and fold once more into a series.

const MOST_NODES_UNFOLDED = 40;
const MOST_BOXES_AT_FIRST = 16;

/** By name, the scopes of the nodes whose own names have none. */
const notedScopes = new Map();

function scopeNamesOf({ name, kind }) {
  if (kind === "input" || kind === "output") return [];
  const parts = name.includes("/") ? name.split("/") : name.split(/\.(?!\d+(?:\.|$))/);
  return parts.length > 1 ? parts.slice(0, -1).filter(Boolean) : notedScopes.get(name) ?? [];
}

/** A node such as `Slice_12`, which would cut up the block around it, joins those that it reads. */
function noteScopes(node) {
  if (node.modules) return notedScopes.set(node.name, node.modules);
  const around = node.sources.filter((source) => source.kind !== "constant").map(scopeNamesOf)
    .filter((names) => names.length > 0);
  if (around.length === 0 || !node.name) return;
  const end = around[0].findIndex((name, i) => around.some((names) => names[i] !== name));
  notedScopes.set(node.name, end < 0 ? around[0] : around[0].slice(0, end));
}

/** `size` counts the nodes at any depth. `parts` are the scopes that opening it shows. */
function newScope(name, parent) {
  const path = parent?.path ? `${parent.path}/${name}` : name;
  return { name, path, parent, named: new Map(), parts: [], size: 0, isOpen: false };
}

function findSeries(scope) {
  const stemOf = (part) => (part.size > 1 ? part.name.replace(/\d+(?=\D*$)/, "*") : part);
  for (const [stem, blocks] of Map.groupBy(scope.named.values(), stemOf)) {
    blocks.forEach(findSeries);
    if (blocks.length === 1) {
      scope.parts.push(blocks[0]);
      continue;
    }
    const size = sum(blocks.map((block) => block.size));
    const series = { ...newScope(stem, scope), isSeries: true, parts: blocks, size };
    for (const block of blocks) block.parent = series;
    scope.parts.push(series);
  }
}

const holdsSeries = (scope) => scope.parts.some((part) => part.isSeries || holdsSeries(part));

/** A small model shows all its nodes. A large one opens up to its repeated blocks, as far as fits. */
function openAtFirst(root) {
  const isSmall = root.size <= MOST_NODES_UNFOLDED;
  const boxesIn = (scope) => scope.size - sum(scope.parts.map((part) => part.size - 1));
  let boxes = 1;
  const pending = [root];
  while (pending.length > 0) {
    const scope = pending.sort((a, b) => a.size - b.size).pop();
    const added = boxesIn(scope) - 1;
    const isWanted = !scope.isSeries && (holdsSeries(scope) || scope.size > root.size / 2);
    const fits = added === 0 || (isWanted && boxes + added <= MOST_BOXES_AT_FIRST);
    scope.isOpen = isSmall || fits || scope === root;
    if (!scope.isOpen) continue;
    boxes += added;
    pending.push(...scope.parts);
  }
}

function scopeTree(nodes) {
  const root = newScope("", null);
  for (const node of nodes) {
    noteScopes(node);
    if (node.kind === "constant" || node.kind === "view") continue;
    let scope = root;
    scope.size++;
    for (const name of scopeNamesOf(node)) {
      if (!scope.named.has(name)) scope.named.set(name, newScope(name, scope));
      scope = scope.named.get(name);
      scope.size++;
    }
  }
  findSeries(root);
  openAtFirst(root);
  return root;
}

/** All stages share it, so a block stays open from one pass to the next. */
const rootScope = scopeTree(stages[0].nodes);

/** The outermost comes first. */
function scopesOf(node) {
  if (node.scopes) return node.scopes;
  let scope = rootScope;
  for (const name of scopeNamesOf(node)) {
    if (!scope.named.has(name)) break;
    scope = scope.named.get(name);
  }
  node.scopes = [];
  for (; scope !== rootScope; scope = scope.parent) node.scopes.unshift(scope);
  return node.scopes;
}

const foldedScopeOf = (node) => scopesOf(node).find((scope) => !scope.isOpen);

/** Those that hold all of `nodes`. */
const commonScopes = (nodes) =>
  scopesOf(nodes[0]).filter((scope, i) => nodes.every((node) => scopesOf(node)[i] === scope));

/** Of a folded series, the one block that holds `node`. */
function blockOf(node) {
  const scopes = scopesOf(node);
  const folded = foldedScopeOf(node);
  return folded?.isSeries ? scopes[scopes.indexOf(folded) + 1] : folded;
}

function openScopes(scope = rootScope) {
  return scope.parts.filter((part) => part.isOpen && part.size > 1).flatMap((
    part,
  ) => [part, ...openScopes(part)]);
}

/**
 * Returns the nodes of each box, in topological order. `sources` maps each node to those it reads,
 * and `ownerOf` is equal for nodes that belong together. Where a path leaves a scope and comes back,
 * the scope takes several boxes, so that no wire runs upwards.
 */
function partition(sources, ownerOf) {
  const nodes = [...sources.keys()];
  const groups = new Map();
  for (const members of Map.groupBy(nodes, ownerOf).values()) {
    const group = { pending: members, waits: 0 };
    for (const node of members) groups.set(node, group);
  }
  const waiting = new Map(nodes.map((node) => [node, []]));
  for (const [node, group] of groups) {
    for (const source of sources.get(node)) {
      if (groups.get(source) === group) continue;
      group.waits++;
      waiting.get(source).push(group);
    }
  }
  const ready = new Set([...groups.values()].filter((group) => group.waits === 0));
  const done = new Set();
  const parts = [];
  for (const node of nodes) {
    while (!done.has(node)) {
      const own = groups.get(node);
      const group = own.waits === 0 ? own : ready.values().next().value ?? own;
      ready.delete(group);
      const part = [];
      for (const member of group.pending) {
        if (group.waits > 0 && blockOf(member) !== blockOf(node)) continue;
        if (!sources.get(member).every((source) => done.has(source))) continue;
        done.add(member);
        part.push(member);
      }
      group.pending = group.pending.filter((member) => !done.has(member));
      for (const user of part.flatMap((member) => waiting.get(member))) {
        if (--user.waits === 0) ready.add(user);
      }
      if (part.length > 0) parts.push(part);
    }
  }
  return parts;
}
