// Draws the loss against the step.

const [LEFT, RIGHT, TOP, BOTTOM] = [40, 712, 10, 216];

/** @param {string} tag @param {Record<string, number>} attributes */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/** Round numbers from `low` to `high`. @param {number} low @param {number} high */
function ticks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const gap = power * ([1, 2, 5].find((times) => (high - low) / (times * power) <= 6) ?? 10);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) =>
    Number(((first + index) * gap).toPrecision(12)),
  );
}

/** @param {Element} axes @param {Element} curve @param {number} start @param {number[]} losses */
export function plot(axes, curve, start, losses) {
  const end = start + Math.max(losses.length, 50);
  const highest = losses.filter(Number.isFinite).reduce((a, b) => Math.max(a, b), 0) || 1;
  const x = (/** @type {number} */ step) =>
    LEFT + ((RIGHT - LEFT) * (step - start)) / (end - start);
  const y = (/** @type {number} */ loss) => BOTTOM - ((BOTTOM - TOP) * loss) / highest;
  axes.replaceChildren(
    ...ticks(0, highest).flatMap((loss) => [
      shape("line", { x1: LEFT, x2: RIGHT, y1: y(loss), y2: y(loss) }),
      shape("text", { x: LEFT - 6, y: y(loss) + 4 }, String(loss)),
    ]),
    ...ticks(start, end).map((step) =>
      shape("text", { x: x(step) + 4, y: BOTTOM + 18 }, String(step)),
    ),
  );
  const points = losses.map((loss, index) =>
    Number.isFinite(loss) ? `${x(start + index + 1).toFixed(1)},${y(loss).toFixed(1)}` : "",
  );
  curve.setAttribute("points", points.join(" "));
}
