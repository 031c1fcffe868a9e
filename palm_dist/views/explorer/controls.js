// The controls, and the start. Each step below goes on to the next: mode, fit, then the rest.

function openMode() {
  state.mode = content.modes[byId("mode").selectedIndex]
  state.picked = null
  const fields = state.mode.fields.filter((field) => field.key)
  byId("colour").replaceChildren(new Option("none", ""), ...fields.map(({name}) => new Option(name)))
  byId("colour").selectedIndex = 1 + fields.findIndex(({name}) => name === state.mode.color_by)
  network.reset()
  matrix.reset()
  fillFinder()
  openFit()
}

function openFit() {
  const position = byId("fit").valueAsNumber
  const fit = content.fits[position]
  state.graph = fit.graphs[byId("mode").selectedIndex]
  state.edges = state.graph.edges
  const text = state.graph.alpha + (position === content.best ? " (chosen)" : "") + fit.score
  byId("fit-caption").textContent = byId("fit").ariaValueText = text
  const held = state.edges.source.length
  const first = Math.max(FIRST_EDGES_PER_NODE * state.mode.labels.length, LEAST_FIRST_EDGES)
  // A path starts with all its edges, since α is what thins them.
  Object.assign(byId("count"), {max: held, value: content.fits.length > 1 ? held : first, disabled: !held})
  refresh()
}

function refresh() {
  state.field = state.mode.fields.filter((field) => field.key)[byId("colour").selectedIndex - 1] ?? null
  showEdges(byId("count").valueAsNumber)
  byId("count-caption").textContent = grouped(byId("count").valueAsNumber)
  byId("status").textContent = `${caption()}.`
  byId("key").replaceChildren(...keyEntries().map(({text, colour, shape}) =>
    element("span", {}, shape ? element("i", {className: shape, style: `color: ${colour}`}) : "", text)))
  fillScale()
  fillList()
  network.redraw()
  matrix.redraw()
}

function pick(node) {
  state.picked = node
  fillFinder()
  refresh()
  if (node !== null) network.reveal(placeOf(node, ...network.size))
}

byId("mode").append(...content.modes.map(({name}) => new Option(name)))
byId("mode").selectedIndex = content.first_mode
byId("mode-control").hidden = content.modes.length === 1
byId("fit-control").hidden = content.fits.length === 1
byId("mode").onchange = openMode
byId("fit").oninput = openFit
byId("chosen").onclick = () => {
  byId("fit").value = content.best
  openFit()
}
byId("count").oninput = byId("colour").onchange = refresh
byId("zoom-in").onclick = () => network.zoomBy(2)
byId("zoom-out").onclick = () => network.zoomBy(0.5)
byId("reset").onclick = () => [network, matrix].forEach((viewport) => viewport.reset())
openMode()
