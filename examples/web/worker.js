// Holds the trainer, so that the page stays responsive while it steps.
import createModule from "./cnn.js";
import { drawDigits } from "./digits.js";
import { Trainer } from "./gradc.js";

/**
 * @typedef {{pixels: Float32Array, label: number, guess: number}} Reading
 * @typedef {{step: number, losses: number[], milliseconds: number, readings: Reading[]}} Report
 * @typedef {typeof calls} Calls
 */

const BATCH = 32;
const CLASSES = 10;

/** @param {string} name */
async function fetchBytes(name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`cannot fetch ${name}: ${response.status}`);
  return response.arrayBuffer();
}

/** @type {Trainer} */
let trainer;
const unseen = drawDigits(BATCH);

/** @returns {Reading[]} */
function readUnseen() {
  const logits = Array.from(
    /** @type {Float32Array} */ (trainer.infer({ image: unseen.image }).logits.data),
  );
  const pixels = unseen.image.data.length / BATCH;
  return Array.from(unseen.labels.data, (label, index) => {
    const own = logits.slice(index * CLASSES, (index + 1) * CLASSES);
    return {
      pixels: unseen.image.data.slice(index * pixels, (index + 1) * pixels),
      label: Number(label),
      guess: own.indexOf(Math.max(...own)),
    };
  });
}

const calls = {
  async start() {
    const [module, weights] = await Promise.all([createModule(), fetchBytes("cnn.safetensors")]);
    trainer = new Trainer(module, weights);
    trainer.setSettings({ learningRate: 3e-3 });
  },

  /** @param {number} steps @returns {Report} */
  train(steps) {
    let milliseconds = 0;
    const losses = Array.from({ length: steps }, () => {
      const batch = drawDigits(BATCH);
      const start = performance.now();
      const { loss } = trainer.step(batch);
      milliseconds += (performance.now() - start) / steps;
      return loss;
    });
    return { step: trainer.progress().step, losses, milliseconds, readings: readUnseen() };
  },

  save: () => trainer.save(),
  /** @param {ArrayBuffer} checkpoint */
  load: (checkpoint) => trainer.load(checkpoint),
  exportOnnx: async () => trainer.exportOnnx(await fetchBytes("cnn.export")),
};

self.onmessage = async ({ data: { name, values }, ports: [reply] }) => {
  try {
    reply.postMessage({ result: await Reflect.get(calls, name)(...values) });
  } catch (error) {
    reply.postMessage({ error: error instanceof Error ? error.message : String(error) });
  }
};
