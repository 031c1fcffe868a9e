// What is shown. `content` is described in content.py. Users' text reaches the page only as text
// nodes and canvas text.

const FIRST_EDGES_PER_NODE = 2 // more would open as a tangle
const LEAST_FIRST_EDGES = 30

const state = {
  mode: null, // one of content.modes
  graph: null, // that mode's graph in the fit on the slider
  edges: null, // the graph's columns
  picked: null, // a node
  field: null, // the column of node data that gives the colours
  shown: [], // edges, strongest first
  degrees: [], // among the shown edges
  lit: new Set(), // the nodes that are not faded
}

const byId = (id) => document.getElementById(id)
const upTo = (n) => Array.from({length: n}, (_, i) => i)
const clamp = (value, low, high) => Math.min(Math.max(value, low), high)
const grouped = (n) => n.toLocaleString("en-US")
const counted = (n, noun) => `${grouped(n)} ${noun}${n === 1 ? "" : "s"}`
const endsOf = (edge) => [state.edges.source[edge], state.edges.target[edge]]
const touchesPick = (edge) => endsOf(edge).includes(state.picked)
const edgeColour = (edge) => content.colours[state.edges.strength[edge] > 0 ? "positive" : "negative"]

// As in display/text.py: three decimals, or two digits where those would be lost.
function decimal(value) {
  const size = Math.abs(value)
  return size >= 0.01 || size === 0 ? value.toFixed(3)
    : size >= 1e-4 ? value.toPrecision(2) : value.toExponential(1)
}

const signed = (value) => (value > 0 ? "+" : "") + decimal(value)

// What is known of an edge's uncertainty, as [name, text].
function uncertainties(edge) {
  const names = {stderr: "stderr", q_value: "q", stability: "stability"}
  return Object.keys(names).filter((column) => column in state.edges).map((column) => {
    const value = state.edges[column][edge]
    return [names[column], value === null ? "" : decimal(value)]
  })
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties)
  made.append(...children)
  return made
}

// The strongest `count` edges, and all of the picked node's.
function showEdges(count) {
  state.shown = upTo(state.edges.source.length).filter((edge) => edge < count || touchesPick(edge))
  state.degrees = state.mode.labels.map(() => 0)
  state.lit = new Set(state.picked === null ? [] : [state.picked])
  for (const edge of state.shown) {
    for (const node of endsOf(edge)) {
      state.degrees[node] += 1
      if (state.picked === null || touchesPick(edge)) state.lit.add(node)
    }
  }
}

function caption() {
  const {mode, graph, edges, shown, picked} = state
  const held = edges.source.length
  return (mode.name ? `${mode.name}: ` : "")
    + `${counted(mode.labels.length, "node")}, ${grouped(shown.length)} of ${counted(graph.total, "edge")}`
    + (graph.alpha ? ` at α = ${graph.alpha}` : "")
    + (picked === null ? "" : `, around ${mode.labels[picked]}`)
    + (graph.total > held ? `. This page holds the strongest ${grouped(held)}` : "")
}

function keyEntries() {
  const {positive, negative} = content.colours
  const entries = [
    {text: "move together", colour: positive, shape: "solid"},
    {text: "oppose", colour: negative, shape: "dashed"},
  ]
  if (state.field === null) return entries
  const dots = state.field.key.map(([text, colour]) => ({text, colour, shape: "dot"}))
  return [...entries, {text: `${state.field.name}:`}, ...dots]
}
