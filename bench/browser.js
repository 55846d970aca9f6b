// The side of browser.py that runs in the page.

/** @type {Map<string, () => number>} */
const steps = new Map();

/**
 * Makes a trainer of the module in a folder, and returns its first two losses.
 * @param {string} name @param {Record<string, {own: number[], shape: number[]}>} values
 */
export async function start(name, values) {
  /** @type {typeof import("../web/gradc.js")} */
  const { Trainer } = await import(`./${name}/gradc.js`);
  const module = await (await import(`./${name}/${name}_model.js`)).default();
  const weights = await (await fetch(`./${name}/${name}_model.safetensors`)).arrayBuffer();
  const trainer = new Trainer(module, weights);
  const inputs = Object.fromEntries(
    trainer.inputs.map(({ name, type }) => {
      const { own, shape } = values[name];
      const data = type === "int64" ? BigInt64Array.from(own, BigInt) : Float32Array.from(own);
      return [name, { data, shape }];
    }),
  );
  const step = () => trainer.step(inputs).loss;
  steps.set(name, step);
  return [step(), step()];
}

/** The median of two seconds' steps, in ms. @param {string} name */
export function time(name) {
  const times = [];
  for (const end = performance.now() + 2000; performance.now() < end || times.length < 3; ) {
    // A page's clock is coarse, so short steps are timed together.
    const begin = performance.now();
    let count = 0;
    for (; performance.now() < begin + 50; ++count) steps.get(name)?.();
    times.push((performance.now() - begin) / count);
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}
