// The shown edges as CSV, and the picture as PNG. Neither opens a dialogue: a notebook forbids it.

const PICTURE_WIDTH = 1000
const PICTURE_DENSITY = 2
const PADDING = 16
const LINE_HEIGHT = 22

function download(blob, name) {
  const href = URL.createObjectURL(blob)
  element("a", {href, download: state.mode.name ? `${state.mode.name}-${name}` : name}).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}

function saveEdges() {
  const {mode, edges, shown} = state
  const quoted = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text)
  const label = (node) => quoted(mode.spreadsheet_labels[node] ?? mode.labels[node])
  const columns = Object.keys(edges).filter((name) => name !== "source" && name !== "target")
  const rows = shown.map((edge) => [...endsOf(edge).map(label), ...columns.map((name) => edges[name][edge])])
  const lines = [["source", "target", ...columns], ...rows].map((cells) => `${cells.join(",")}\n`)
  download(new Blob(lines, {type: "text/csv"}), "edges.csv")
}

// Where each entry of the key goes, in as many lines as they need.
function arrangeKey(context) {
  let [x, line] = [PADDING, 0]
  return keyEntries().map((entry) => {
    const indent = {solid: 30, dashed: 30, dot: 16}[entry.shape] ?? 0
    const width = indent + context.measureText(entry.text).width
    if (x > PADDING && x + width > PICTURE_WIDTH - PADDING) [x, line] = [PADDING, line + 1]
    const placed = {...entry, x, indent, line}
    x += width + PADDING
    return placed
  })
}

function savePicture() {
  const canvas = element("canvas", {})
  const plain = {font: "13px sans-serif", textAlign: "left", textBaseline: "middle"}
  const key = arrangeKey(Object.assign(canvas.getContext("2d"), plain))
  const height = Math.round((PICTURE_WIDTH * network.size[1]) / network.size[0])
  const top = 2 * LINE_HEIGHT + PADDING
  const bottom = (key.at(-1).line + 1) * LINE_HEIGHT + PADDING
  const context = freshContext(canvas, PICTURE_WIDTH, top + height + bottom, PICTURE_DENSITY)
  context.translate(0, top)
  paintNetwork(context, PICTURE_WIDTH, height)
  context.clearRect(0, -top, PICTURE_WIDTH, top)
  context.clearRect(0, height, PICTURE_WIDTH, bottom)
  const write = (text, x, y, font = plain.font) => {
    Object.assign(context, plain, {font, fillStyle: content.colours.ink})
    context.fillText(text, x, y, PICTURE_WIDTH - PADDING - x)
  }
  write(content.title, PADDING, -1.7 * LINE_HEIGHT, "bold 16px sans-serif")
  write(caption(), PADDING, -0.7 * LINE_HEIGHT)
  context.lineWidth = 3
  for (const {text, colour, shape, x, indent, line} of key) {
    const y = height + (line + 0.8) * LINE_HEIGHT
    if (shape === "dot") fillDot(context, colour, x + 5, y, 5)
    else if (shape) strokeLine(context, colour, shape === "dashed", x, y, x + 25, y)
    write(text, x + indent, y)
  }
  Object.assign(context, {globalCompositeOperation: "destination-over", fillStyle: "white"})
  context.fillRect(0, -top, PICTURE_WIDTH, top + height + bottom)
  canvas.toBlob((blob) => download(blob, "network.png"))
}

byId("save-edges").onclick = saveEdges
byId("save-picture").onclick = savePicture
