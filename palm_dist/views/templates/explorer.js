// The body of the explorer's one callback. Its arguments are named in explorer.py, and cb_obj is
// what changed. Labels reach the page only as text nodes and canvas text.

const FIRST_EDGES_PER_NODE = 2
const FEW_NODES = 36 // in view; up to here, the faint ones are named too
const LONGEST_LABEL = 32
const MOST_LABELS = 100
const LABELS_IN_A_CROWD = 50
const LISTED_EDGES = 200

const layout = modes[Number(mode.value)]
const graph = fits[fit.value].graphs[Number(mode.value)]
const size = layout.labels.length
const held = graph.source.length

const upTo = (n) => Array.from({length: n}, (_, i) => i)
const clamp = (value, low, high) => Math.min(Math.max(value, low), high)
const grouped = (n) => n.toLocaleString("en-US")
const picked = () => nodes.selected.indices[0]
const touches = (e, node) => graph.source[e] === node || graph.target[e] === node
const colourOf = (e) => (graph.strength[e] > 0 ? palette.POSITIVE : palette.NEGATIVE)
const shortened = (label) =>
  label.length <= LONGEST_LABEL ? label : `${label.slice(0, LONGEST_LABEL - 12)}…${label.slice(-11)}`

// Columns for a data source, from one function of the row per column.
function columns(rows, makers) {
  return Object.fromEntries(Object.entries(makers).map(([name, make]) => [name, rows.map(make)]))
}

function tips(edgeOf) {
  const ends = (e) => [graph.source[e], graph.target[e]].map((node) => layout.labels[node])
  return {
    pair: (row) => ends(edgeOf(row)).join(" — "),
    strength: (row) => graph.strength[edgeOf(row)],
    weight: (row) => graph.weight[edgeOf(row)],
  }
}

// The strongest edges and all of the picked node's, weakest first so that the strong lie on top.
function shownEdges() {
  return upTo(held).filter((e) => e < count.value || touches(e, picked())).reverse()
}

function drawEdges(shown) {
  const along = (axis, share) => (e) =>
    (1 - share) * axis[graph.source[e]] + share * axis[graph.target[e]]
  const isLit = (e) => picked() === undefined || touches(e, picked())
  const widest = clamp(45 / Math.sqrt(shown.length + 1), 1.3, 5)
  const share = (e) => Math.abs(graph.strength[e] / graph.strength[0])
  edges.data = columns(shown, {
    x0: along(layout.x, 0), y0: along(layout.y, 0),
    x1: along(layout.x, 1), y1: along(layout.y, 1),
    hover_x0: along(layout.x, 0.2), hover_y0: along(layout.y, 0.2),
    hover_x1: along(layout.x, 0.8), hover_y1: along(layout.y, 0.8),
    colour: colourOf,
    dash: (e) => (graph.strength[e] > 0 ? "solid" : "dashed"),
    width: (e) => (touches(e, picked()) ? 5 : widest) * (0.2 + 0.8 * share(e)),
    alpha: (e) => (isLit(e) ? 0.8 : 0.1),
    ...tips((e) => e),
  })
}

function drawNodes(shown) {
  const degree = new Array(size).fill(0)
  const lit = new Set(picked() === undefined ? [] : [picked()])
  for (const e of shown) {
    for (const node of [graph.source[e], graph.target[e]]) {
      degree[node] += 1
      if (picked() === undefined || touches(e, picked())) lit.add(node)
    }
  }
  const usual = clamp(90 / Math.sqrt(size), 2, 10)
  nodes.data = columns(upTo(size), {
    x: (node) => layout.x[node],
    y: (node) => layout.y[node],
    label: (node) => layout.labels[node],
    degree: (node) => degree[node],
    size: (node) => (node === picked() ? 15 : picked() !== undefined && lit.has(node) ? 9 : usual),
    colour: (node) => (lit.has(node) ? palette.INK : palette.FAINT),
  })
}

function drawMatrix(shown) {
  const both = shown.flatMap((e) => [
    [e, graph.source[e], graph.target[e]],
    [e, graph.target[e], graph.source[e]],
  ])
  const perPixel = Math.abs(matrix.x_range.end - matrix.x_range.start) / matrix.frame_width
  cells.data = columns(both, {
    row: (cell) => layout.rank[cell[1]],
    column: (cell) => layout.rank[cell[2]],
    side: () => Math.max(1, 2.5 * perPixel), // a smaller cell could not be seen
    ...tips((cell) => cell[0]),
  })
  const limit = held ? Math.abs(graph.strength[0]) : 1
  mapper.setv({low: -limit, high: limit})
}

// Names the best-linked nodes in view, as far as their labels find room above or below them.
function drawLabels() {
  const {x_range: across, y_range: down} = network
  const {degree, colour} = nodes.data
  if (degree.length !== size || !network.inner_width) return // not drawn yet
  const xPixels = network.inner_width / (across.end - across.start)
  const yPixels = network.inner_height / (down.end - down.start)
  const within = (value, range) => range.start <= value && value <= range.end
  const rank = (node) =>
    (node === picked() ? 2 * size : 0) + (colour[node] === palette.INK ? size : 0) + degree[node]
  const inView = upTo(degree.length)
    .filter((node) => within(layout.x[node], across) && within(layout.y[node], down))
    .sort((a, b) => rank(b) - rank(a))
  const most = inView.length > 3 * MOST_LABELS ? LABELS_IN_A_CROWD : MOST_LABELS
  const isWorthNaming = (node) => colour[node] === palette.INK || inView.length <= FEW_NODES
  const placed = []
  const isClear = (box) => (other) =>
    Math.abs(other.x - box.x) > other.half + box.half || Math.abs(other.y - box.y) > 13
  const pickedDot = {x: layout.x[picked()] * xPixels, y: -layout.y[picked()] * yPixels, half: 8}
  for (const node of inView.filter(isWorthNaming).slice(0, most)) {
    const label = shortened(layout.labels[node])
    const half = 3.6 * label.length + 2
    const centre = layout.x[node] * xPixels
    const x = clamp(centre, across.start * xPixels + half, across.end * xPixels - half)
    const free = [-14, 15]
      .map((offset) => ({node, label, half, offset, x, y: offset - layout.y[node] * yPixels}))
      .find((box) => (picked() === undefined ? placed : [pickedDot, ...placed]).every(isClear(box)))
    if (free) placed.push(free)
  }
  labels.data = columns(placed, {
    x: (box) => box.x / xPixels,
    y: (box) => layout.y[box.node],
    label: (box) => box.label,
    offset: (box) => box.offset,
  })
}

function element(tag, style, ...children) {
  const made = document.createElement(tag)
  made.style.cssText = style
  made.append(...children)
  return made
}

function drawListing(shown) {
  const node = picked()
  const listed = shown.filter((e) => node === undefined || touches(e, node)).reverse()
  const heading = node === undefined
    ? "Strongest edges"
    : `${layout.labels[node]}: ${grouped(listed.length)} neighbour${listed.length === 1 ? "" : "s"}`
  const rows = listed.slice(0, node === undefined ? LISTED_EDGES : held).map((e) => {
    const ends = [graph.source[e], graph.target[e]].filter((end) => end !== node)
    const strength = (graph.strength[e] > 0 ? "+" : "") + graph.strength[e].toFixed(3)
    return element("tr", "",
      ...ends.map((end) => element("td", "overflow-wrap: anywhere", layout.labels[end])),
      element("td", `text-align: right; white-space: nowrap; color: ${colourOf(e)}`, strength))
  })
  const table = element("table", `width: ${listing.width - 24}px; font-size: 12px`, ...rows)
  listing.text = element("div", "", element("b", "overflow-wrap: anywhere", heading), table).outerHTML
}

function draw() {
  const shown = shownEdges()
  drawEdges(shown)
  drawNodes(shown)
  drawMatrix(shown)
  drawLabels()
  drawListing(shown)
  const omitted = graph.total > held ? ` (this page holds the strongest ${grouped(held)})` : ""
  status.text = `${grouped(size)} nodes, ${grouped(shown.length)} of ${grouped(graph.total)} edges`
    + `${omitted}. Solid red: the two move together. Dashed blue: they oppose. Ctrl + scroll to zoom.`
}

// A path starts with all its edges, since α is what thins them.
function openFit() {
  const first = fits.length > 1 ? held : Math.min(held, Math.max(FIRST_EDGES_PER_NODE * size, 30))
  count.setv({end: Math.max(held, 1), value: first, disabled: held === 0})
}

function openMode() {
  nodes.selected.indices = []
  finder.setv({completions: [...new Set(layout.labels)], value: ""})
  network.match_aspect = layout.is_placed
  matrix.title.text = layout.matrix_title
  const [low, high] = [-0.5, size - 0.5]
  matrix.x_range.setv({start: low, end: high, reset_start: low, reset_end: high})
  matrix.y_range.setv({start: high, end: low, reset_start: high, reset_end: low})
  openFit()
}

function findNode() {
  if (finder.value === (layout.labels[picked()] ?? "")) return // labels may repeat
  const typed = finder.value.trim().toLowerCase()
  let node = layout.labels.indexOf(finder.value)
  if (node < 0 && typed) node = layout.labels.findIndex((label) => label.toLowerCase() === typed)
  nodes.selected.indices = node < 0 ? [] : [node]
}

// Setting a control here calls this code again afterwards, so each branch must settle.
if ([network, network.x_range, network.y_range].includes(cb_obj)) {
  drawLabels()
} else if (cb_obj === matrix.x_range) {
  drawMatrix(shownEdges())
} else if (cb_obj === finder) {
  findNode()
} else {
  const isNewMode = ![fit, count, nodes.selected].includes(cb_obj)
  if (isNewMode) openMode()
  if (cb_obj === fit) openFit()
  if (cb_obj === nodes.selected) finder.value = layout.labels[picked()] ?? ""
  draw()
  if (isNewMode) network.reset.emit()
}
