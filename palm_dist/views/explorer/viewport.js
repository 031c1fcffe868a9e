// A canvas that can be zoomed, dragged, hovered over and clicked.

const DEEPEST_ZOOM = 1000
const CLICK_SLACK = 4 // pixels that a pointer may move and still click
const WHEEL_PIXELS_PER_DOUBLING = 200
const MOST_WHEEL_PIXELS = 400 // of one event; some mice send thousands

class Viewport {
  // paint(context, width, height) draws. describe(x, y) gives a tooltip's lines, or null.
  constructor(canvas, {paint, describe, click}) {
    Object.assign(this, {canvas, paint, zoom: 1, shift: [0, 0], isDue: false})
    let drag = null
    canvas.onpointerdown = (event) => {
      drag = {start: [event.offsetX, event.offsetY], shift: this.shift, hasMoved: false}
      canvas.setPointerCapture(event.pointerId)
    }
    canvas.onpointermove = (event) => {
      showTip(drag ? null : describe(event.offsetX, event.offsetY), event)
      if (!drag) return
      const moved = [event.offsetX - drag.start[0], event.offsetY - drag.start[1]]
      drag.hasMoved ||= Math.hypot(...moved) > CLICK_SLACK
      if (drag.hasMoved) this.move(this.zoom, (k) => drag.shift[k] + moved[k] / this.size[k])
    }
    canvas.onpointerup = (event) => {
      if (drag && !drag.hasMoved) click(event.offsetX, event.offsetY)
      drag = null
    }
    canvas.onpointercancel = () => (drag = null)
    canvas.onpointerleave = () => showTip(null)
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return // or the page could not scroll
      event.preventDefault()
      const pixels = clamp(event.deltaY, -MOST_WHEEL_PIXELS, MOST_WHEEL_PIXELS)
      const pointer = [event.offsetX / this.size[0], event.offsetY / this.size[1]]
      this.zoomBy(2 ** (-pixels / WHEEL_PIXELS_PER_DOUBLING), pointer)
    }, {passive: false})
    new ResizeObserver(() => this.redraw()).observe(canvas)
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight]
  }

  // A point is a share of the whole picture, from 0 to 1 along each axis. This is where it is seen.
  seen(point) {
    return point.map((share, k) => share * this.zoom + this.shift[k])
  }

  move(zoom, shiftAlong) {
    this.shift = [0, 1].map((k) => clamp(shiftAlong(k), 1 - zoom, 0))
    this.zoom = zoom
    this.canvas.style.touchAction = zoom > 1 ? "none" : "" // or a finger could not scroll the page
    this.redraw()
  }

  zoomBy(factor, fixed = [0.5, 0.5]) {
    const zoom = clamp(this.zoom * factor, 1, DEEPEST_ZOOM)
    this.move(zoom, (k) => fixed[k] - ((fixed[k] - this.shift[k]) * zoom) / this.zoom)
  }

  reveal(point) {
    if (this.seen(point).every((share) => 0.03 < share && share < 0.97)) return
    this.move(this.zoom, (k) => 0.5 - point[k] * this.zoom)
  }

  reset() {
    this.move(1, () => 0)
  }

  // Once a frame, however often it is asked.
  redraw() {
    if (this.isDue) return
    this.isDue = true
    requestAnimationFrame(() => {
      this.isDue = false
      this.paint(freshContext(this.canvas, ...this.size, devicePixelRatio), ...this.size)
    })
  }
}

function freshContext(canvas, width, height, density) {
  Object.assign(canvas, {width: Math.round(width * density), height: Math.round(height * density)})
  const context = canvas.getContext("2d")
  context.scale(density, density)
  return context
}

// Of `items`, the one at the least distance, if that is within `reach`.
function nearest(items, distanceOf, reach) {
  let found = null
  for (const item of items) {
    const distance = distanceOf(item)
    if (distance < reach) [found, reach] = [item, distance]
  }
  return found
}

function showTip(lines, event) {
  const tip = byId("tip")
  tip.hidden = lines === null
  if (tip.hidden) return
  const [heading, ...others] = lines
  tip.replaceChildren(element("b", {}, heading), ...others.map((line) => element("div", {}, line)))
  tip.style.inset = "0 auto auto 0" // where it has the room to find its own size
  const {clientWidth, clientHeight} = document.documentElement
  const below = event.clientY + 14
  tip.style.left = `${Math.min(event.clientX + 14, clientWidth - tip.offsetWidth - 2)}px`
  tip.style.top = `${below + tip.offsetHeight < clientHeight ? below : below - 28 - tip.offsetHeight}px`
}

function describeEdge(edge) {
  const [strength, weight] = [state.edges.strength[edge], state.edges.weight[edge]]
  const {matrix} = state.mode
  return [
    endsOf(edge).map((node) => state.mode.labels[node]).join(" — "),
    `strength ${signed(strength)}: they ${strength > 0 ? "move together" : "oppose"}`,
    ...uncertainties(edge).filter(([, text]) => text).map((pair) => pair.join(" ")),
    `weight ${Number(weight.toPrecision(3))}: the entry of ${matrix}`
      + (weight * strength < 0 ? ", whose sign is the opposite, as in a precision matrix" : ""),
  ]
}
