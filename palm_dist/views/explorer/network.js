// The picture of the network.

const MARGIN = 0.06 // of the picture, on each side
const FEW_NODES = 36 // in view; up to here, the faded ones are named too
const MOST_LABELS = 100
const LABELS_IN_A_CROWD = 50
const LABEL_HEIGHT = 13
const MOST_COVERED = 0.14 // of the picture, by labels
const NODE_REACH = 9 // pixels within which the pointer finds a node
const EDGE_REACH = 4

// On the screen: each node's pixels, and the boxes of the labels that found room.
let drawn = {points: [], labels: []}

const network = new Viewport(byId("network"), {
  paint: (context, width, height) => (drawn = paintNetwork(context, width, height)),
  click: (x, y) => pick(nodeAt(x, y)),
  describe(x, y) {
    const node = nodeAt(x, y)
    byId("network").style.cursor = node === null ? "" : "pointer"
    if (node !== null) return describeNode(node)
    const edge = nearest(state.shown, (edge) => distanceToEdge(edge, x, y), EDGE_REACH)
    return edge === null ? null : describeEdge(edge)
  },
})

// The node whose centre is nearest, since dots may overlap; or else the one whose label is there.
function nodeAt(x, y) {
  const distance = (node) => Math.hypot(drawn.points[node][0] - x, drawn.points[node][1] - y)
  const isUnder = (box) => Math.abs(box.x - x) < box.half && Math.abs(box.y - y) < LABEL_HEIGHT / 2
  return nearest(drawn.points.keys(), distance, NODE_REACH) ?? drawn.labels.find(isUnder)?.node ?? null
}

function distanceToEdge(edge, x, y) {
  const [[x0, y0], [x1, y1]] = endsOf(edge).map((node) => drawn.points[node])
  const [dx, dy] = [x1 - x0, y1 - y0]
  const along = clamp(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy), 0, 1)
  return Math.hypot(x0 + along * dx - x, y0 + along * dy - y)
}

function describeNode(node) {
  const known = state.mode.fields.filter((field) => field.texts[node] !== "")
  return [
    state.mode.labels[node],
    `${grouped(state.degrees[node])} of its ${counted(state.graph.degrees[node], "edge")} shown`,
    ...known.map((field) => `${field.name}: ${field.texts[node]}`),
  ]
}

// A node's place as a share of the whole picture. Given places keep their proportions.
function placeOf(node, width, height) {
  const {x, y, aspect} = state.mode
  const squeeze = aspect === null ? 1 : (aspect * width) / height
  const spans = [Math.min(1, 1 / squeeze), -Math.min(1, squeeze)]
  return [x[node], y[node]].map((value, k) => 0.5 + value * spans[k] * (1 - 2 * MARGIN))
}

function paintNetwork(context, width, height) {
  const points = state.mode.labels.map((_, node) => {
    const [across, down] = network.seen(placeOf(node, width, height))
    return [across * width, down * height]
  })
  const inView = upTo(points.length).filter((node) => {
    const [x, y] = points[node]
    return 0 <= x && x <= width && 0 <= y && y <= height
  })
  paintEdges(context, points, width, height)
  const usual = clamp((0.055 * Math.sqrt(width * height)) / Math.sqrt(inView.length), 1.2, 5)
  paintNodes(context, points, inView, usual)
  return {points, labels: paintLabels(context, points, inView, usual, width, height)}
}

function paintEdges(context, points, width, height) {
  const {strength} = state.edges
  const widest = clamp(45 / Math.sqrt(state.shown.length + 1), 1.3, 5)
  for (const edge of state.shown.toReversed()) { // the strong ones on top
    const [[x0, y0], [x1, y1]] = endsOf(edge).map((node) => points[node])
    const isAside = Math.max(x0, x1) < 0 || Math.min(x0, x1) > width
    if (isAside || Math.max(y0, y1) < 0 || Math.min(y0, y1) > height) continue
    const share = Math.abs(strength[edge] / strength[0])
    context.lineWidth = (touchesPick(edge) ? 5 : widest) * (0.2 + 0.8 * share)
    context.globalAlpha = state.picked === null || touchesPick(edge) ? 0.8 : 0.1
    strokeLine(context, edgeColour(edge), strength[edge] < 0, x0, y0, x1, y1)
  }
  context.globalAlpha = 1
}

function strokeLine(context, colour, isDashed, x0, y0, x1, y1) {
  context.strokeStyle = colour
  context.setLineDash(isDashed ? [6, 4] : [])
  context.beginPath()
  context.moveTo(x0, y0)
  context.lineTo(x1, y1)
  context.stroke()
}

function fillDot(context, colour, x, y, radius) {
  context.fillStyle = colour
  context.beginPath()
  context.arc(x, y, radius, 0, 2 * Math.PI)
  context.fill()
}

function radiusOf(node, usual) {
  if (node === state.picked) return 8
  return state.picked !== null && state.lit.has(node) ? 5 : usual * (state.field === null ? 1 : 1.4)
}

function paintNodes(context, points, inView, usual) {
  const {field, lit} = state
  for (const node of inView.toSorted((a, b) => lit.has(a) - lit.has(b))) {
    context.globalAlpha = lit.has(node) ? 1 : 0.3
    const colour = field === null ? content.colours.ink : field.key[field.codes[node]][1]
    fillDot(context, colour, ...points[node], radiusOf(node, usual))
  }
  context.globalAlpha = 1
}

// Names the best-linked nodes in view, as far as their labels find room above or below them.
function paintLabels(context, points, inView, usual, width, height) {
  const {mode, picked, lit, degrees} = state
  const rank = (node) => (2 * (node === picked) + lit.has(node)) * points.length + degrees[node]
  const named = inView
    .filter((node) => lit.has(node) || inView.length <= FEW_NODES)
    .sort((a, b) => rank(b) - rank(a))
    .slice(0, inView.length > 3 * MOST_LABELS ? LABELS_IN_A_CROWD : MOST_LABELS)
  const dots = picked === null ? [] : [{x: points[picked][0], y: points[picked][1], half: 8}]
  const labels = []
  let room = MOST_COVERED * width * height
  const isClear = (box) => [...dots, ...labels].every((other) =>
    Math.abs(other.x - box.x) > other.half + box.half || Math.abs(other.y - box.y) > LABEL_HEIGHT)
  Object.assign(context, {font: "11px sans-serif", textAlign: "center", textBaseline: "middle"})
  for (const node of named) {
    const text = mode.short_labels[node] ?? mode.labels[node]
    const half = context.measureText(text).width / 2 + 2
    const x = clamp(points[node][0], half, width - half)
    const gap = radiusOf(node, usual) + LABEL_HEIGHT / 2 + 2
    const box = [-gap, gap].map((dy) => ({node, text, half, x, y: points[node][1] + dy})).find(isClear)
    if (!box || room < 0) continue
    room -= 2 * half * LABEL_HEIGHT
    labels.push(box)
    context.fillStyle = "#ffffffd9"
    context.fillRect(x - half, box.y - LABEL_HEIGHT / 2, 2 * half, LABEL_HEIGHT)
    context.fillStyle = "black"
    context.fillText(text, x, box.y)
  }
  return labels
}
