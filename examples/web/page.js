/** @import { Calls, Reading } from "./worker.js" */
import { SIDE } from "./digits.js";
import { plot } from "./plot.js";

const STEPS_PER_REPORT = 10;
const STEPS_PER_RUN = 300;

const element = (/** @type {string} */ id) =>
  /** @type {HTMLInputElement} */ (document.getElementById(id));

const worker = new Worker("worker.js", { type: "module" });
worker.onerror = () => (element("error").textContent = "This browser cannot run the trainer.");

/**
 * @template {keyof Calls} Name
 * @param {Name} name @param {Parameters<Calls[Name]>} values
 * @returns {Promise<Awaited<ReturnType<Calls[Name]>>>}
 */
function ask(name, ...values) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ name, values }, [port2]);
  return new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => {
      port1.close();
      if ("error" in data) reject(new Error(data.error));
      else resolve(data.result);
    };
  });
}

/** @param {() => Promise<void>} action */
function showingErrors(action) {
  return () => {
    element("error").textContent = "";
    action().catch((error) => (element("error").textContent = error.message));
  };
}

/** @param {Reading} reading */
function figureOf({ pixels, label, guess }) {
  const canvas = Object.assign(document.createElement("canvas"), { width: SIDE, height: SIDE });
  const image = new ImageData(SIDE, SIDE);
  pixels.forEach((ink, pixel) => image.data.set([255 - ink, 255 - ink, 255 - ink, 255], 4 * pixel));
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  const figure = document.createElement("div");
  figure.append(canvas, guess === label ? `${guess}` : `${guess} ✗`);
  figure.classList.toggle("wrong", guess !== label);
  return figure;
}

/** @type {number[]} */
let losses = [];
/** Stands for the loop that is training, if any. @type {object | null} */
let run = null;

/** @param {number} steps */
async function advance(steps) {
  const report = await ask("train", steps);
  losses = steps === 0 ? [] : losses.concat(report.losses);
  plot(element("axes"), element("curve"), report.step - losses.length, losses);
  const pace = `, loss ${losses.at(-1)?.toFixed(3)}, ${report.milliseconds.toFixed(1)} ms a step`;
  element("status").textContent = `Step ${report.step}${steps === 0 ? "" : pace}`;
  const right = report.readings.filter(({ label, guess }) => label === guess);
  element("score").textContent = `${right.length} of ${report.readings.length} right`;
  element("digits").replaceChildren(...report.readings.map(figureOf));
}

/** @param {object | null} next */
function setRun(next) {
  run = next;
  element("train").textContent = run ? "Pause" : "Train";
}

/** @param {Uint8Array} bytes @param {string} name */
function download(bytes, name) {
  const href = URL.createObjectURL(new Blob([bytes.slice()]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

element("train").onclick = showingErrors(async () => {
  if (run) return setRun(null);
  const own = {};
  setRun(own);
  try {
    for (let done = 0; run === own && done < STEPS_PER_RUN; done += STEPS_PER_REPORT)
      await advance(STEPS_PER_REPORT);
  } finally {
    if (run === own) setRun(null);
  }
});
element("save").onclick = showingErrors(async () =>
  download(await ask("save"), "cnn-tuned.safetensors"),
);
element("export").onclick = showingErrors(async () =>
  download(await ask("exportOnnx"), "cnn-tuned.onnx"),
);
element("open").onclick = () => element("file").click();
element("file").onchange = showingErrors(async () => {
  const file = element("file").files?.[0];
  if (!file) return;
  const bytes = await file.arrayBuffer();
  element("file").value = "";
  setRun(null);
  await ask("load", bytes).catch((error) => {
    throw new Error(`${file.name}: ${error.message}`);
  });
  await advance(0);
});

showingErrors(async () => {
  await ask("start");
  await advance(0);
  element("controls").disabled = false;
})();
