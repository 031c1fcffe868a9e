// The shown edges as a matrix, and as a list.

const LEAST_CELL = 2.5 // pixels; a smaller one could not be seen
const LISTED_EDGES = 200

const matrix = new Viewport(byId("matrix"), {
  paint(context, width) {
    const {signed: shades} = content.colours
    const side = cellSide(width)
    for (const edge of state.shown.toReversed()) {
      const share = state.edges.strength[edge] / Math.abs(state.edges.strength[0])
      context.fillStyle = shades[Math.round(((share + 1) / 2) * (shades.length - 1))]
      for (const [x, y] of cellsOf(edge, width)) context.fillRect(x - side / 2, y - side / 2, side, side)
    }
  },
  click() {},
  describe(x, y) {
    const [width] = matrix.size
    const distance = (edge) => Math.min(
      ...cellsOf(edge, width).map((cell) => Math.max(Math.abs(cell[0] - x), Math.abs(cell[1] - y))))
    const edge = nearest(state.shown, distance, cellSide(width) / 2 + 1)
    return edge === null ? null : describeEdge(edge)
  },
})

const cellSide = (width) => Math.max((width * matrix.zoom) / state.mode.labels.length, LEAST_CELL)

// The centres of an edge's two cells, in pixels.
function cellsOf(edge, width) {
  const [a, b] = endsOf(edge).map((node) => (state.mode.rank[node] + 0.5) / state.mode.labels.length)
  return [[a, b], [b, a]].map((point) => matrix.seen(point).map((share) => share * width))
}

function fillScale() {
  const limit = Math.abs(state.edges.strength[0] ?? 1)
  byId("matrix-title").textContent = state.mode.matrix_title
  byId("lowest").textContent = signed(-limit)
  byId("highest").textContent = signed(limit)
}

function fillList() {
  const {mode, graph, picked, shown} = state
  const listed = picked === null ? shown.slice(0, LISTED_EDGES) : shown.filter(touchesPick)
  const total = picked === null ? shown.length : graph.degrees[picked]
  byId("list-title").textContent = picked === null
    ? "Strongest edges" : `${mode.labels[picked]}: ${counted(total, "neighbour")}`
  byId("list-note").textContent = listed.length === total ? "" : picked === null
    ? `The first ${listed.length} of ${grouped(total)}. Save edges writes them all.`
    : `This page holds the strongest ${grouped(listed.length)}.`
  const number = (tag, text, style = "") => element(tag, {className: "number", style}, text)
  const link = (node) => element("td", {}, element(
    "button", {onclick: () => pick(node), title: mode.labels[node]}, mode.short_labels[node] ?? mode.labels[node]))
  // Beside two labels, there is room for the q-value only.
  const columns = (edge) => uncertainties(edge).filter(([name]) => picked !== null || name === "q")
  const head = element("tr", {},
    element("th", {colSpan: picked === null ? 2 : 1}, picked === null ? "nodes" : "neighbour"),
    number("th", "strength"),
    ...(listed.length ? columns(listed[0]) : []).map(([name]) => number("th", name)))
  const rows = listed.map((edge) => element("tr", {},
    ...endsOf(edge).filter((node) => node !== picked).map(link),
    number("td", signed(state.edges.strength[edge]), `color: ${edgeColour(edge)}`),
    ...columns(edge).map(([, text]) => number("td", text))))
  byId("rows").replaceChildren(listed.length ? element("table", {}, head, ...rows) : "")
  byId("rows").scrollTop = 0
}
