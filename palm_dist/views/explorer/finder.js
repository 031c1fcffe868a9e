// Finding a node by its label.

const MOST_MATCHES = 12

let matches = [] // nodes, best first
let active = 0 // the match that Enter picks

// The label as typed, then in another case, then those that start with it, then those that hold it.
function matching(typed) {
  const {labels} = state.mode
  const text = typed.trim().toLowerCase()
  const ranks = labels.map((label) => {
    const lower = label.toLowerCase()
    return [label === typed.trim(), lower === text, lower.startsWith(text), lower.includes(text)].indexOf(true)
  })
  return upTo(labels.length)
    .filter((node) => text !== "" && ranks[node] >= 0)
    .sort((a, b) => ranks[a] - ranks[b] || labels[a].length - labels[b].length)
    .slice(0, MOST_MATCHES)
}

function offer(nodes, position = 0) {
  [matches, active] = [nodes, position]
  byId("matches").hidden = !nodes.length
  byId("matches").replaceChildren(...nodes.map((node, k) => element("li", {
    id: `match-${k}`,
    role: "option",
    ariaSelected: k === active,
    onmousedown: (event) => event.preventDefault(), // or the list would close before the click
    onclick: () => pick(node),
  }, state.mode.labels[node])))
  byId("finder").ariaExpanded = nodes.length > 0
  byId("finder").setAttribute("aria-activedescendant", nodes.length ? `match-${active}` : "")
}

function fillFinder() {
  byId("finder").value = state.mode.labels[state.picked] ?? ""
  byId("unknown").textContent = ""
  offer([])
}

function offerMatches() {
  const typed = byId("finder").value
  offer(matching(typed))
  byId("unknown").textContent = typed.trim() && !matches.length ? "No such label" : ""
}

byId("finder").oninput = offerMatches
byId("finder").onblur = () => offer([])
byId("finder").onkeydown = (event) => {
  const step = {ArrowDown: 1, ArrowUp: matches.length - 1}[event.key]
  const typed = byId("finder").value
  if (step !== undefined && matches.length) {
    event.preventDefault()
    offer(matches, (active + step) % matches.length)
  } else if (event.key === "Escape" || (event.key === "Enter" && !typed.trim())) {
    pick(null)
  } else if (event.key === "Enter") {
    if (!matches.length && typed !== state.mode.labels[state.picked]) offerMatches()
    if (matches.length) pick(matches[active])
  }
}
byId("clear").onclick = () => pick(null)
