// Tests of web/gradc.js, for `node --test` in a folder that test_browser.py prepared.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

const { GradcError, Trainer } = await import(`${process.cwd()}/gradc.js`);
const module = await (await import(`${process.cwd()}/net.js`)).default();
const weights = readFileSync("net.safetensors");
const expected = JSON.parse(readFileSync("expected.json"));
const batch = {
  x: { data: Float32Array.from(expected.x.flat()), shape: [8, 6] },
  labels: { data: BigInt64Array.from(expected.labels, BigInt), shape: [8] },
};

function assertClose(found, wanted) {
  assert.equal(found.length, wanted.length);
  wanted.forEach((value, i) => assert.ok(Math.abs(found[i] - value) < 1e-5, `${found} ${wanted}`));
}

test("it describes the model", () => {
  const { inputs, outputs, parameters } = new Trainer(module, weights);
  assert.deepEqual(inputs, [
    { name: "x", type: "float32", maxShape: [16, 6], hasGradient: false, lossOnly: false },
    { name: "labels", type: "int64", maxShape: [16], hasGradient: false, lossOnly: true },
  ]);
  assert.deepEqual(outputs[1].maxShape, [16, 9]);
  assert.equal(parameters.filter((one) => one.hasGradient).length, 4);
});

test("outputs and losses are ONNX Runtime's", () => {
  const trainer = new Trainer(module, weights);
  const { logits, hidden } = trainer.infer({ x: batch.x });
  assert.deepEqual(
    [logits.shape, hidden.shape],
    [
      [8, 3],
      [8, 9],
    ],
  );
  assertClose(logits.data, expected.logits.flat());
  assertClose(
    [trainer.evalStep(batch).loss, trainer.step(batch).loss],
    [expected.loss, expected.loss],
  );
});

test("every setting reaches a checkpoint, and comes back", () => {
  const trainer = new Trainer(module, weights);
  const settings = { ...expected.settings, seed: 2n ** 64n - 3n };
  trainer.setSettings(settings);
  trainer.setLrScale("w*", 0.5);
  const result = trainer.step(batch);
  assert.ok(result.gradientNorm > 0 && result.finite && result.updated && result.lossWeight === 8);
  trainer.setProgress({ epoch: 2 ** 40, sample: 5 });
  writeFileSync("saved.safetensors", trainer.save());

  const other = new Trainer(module, trainer.save().buffer);
  assert.deepEqual(other.settings(), settings);
  assert.deepEqual(other.progress(), { step: 1, skipped: 0, passes: 1, epoch: 2 ** 40, sample: 5 });
  assert.deepEqual(other.step(batch), trainer.step(batch));
  other.load(trainer.save({ withoutOptimizer: true }));
  assert.deepEqual(other.getParameter("w1"), trainer.getParameter("w1"));
});

test("a step in parts is a step", () => {
  const [whole, parts] = [new Trainer(module, weights), new Trainer(module, weights)];
  whole.step(batch);
  parts.trainStep(batch, 7);
  parts.zeroGrad();
  parts.trainStep(batch, 0.5);
  parts.trainStep(batch, 0.5);
  parts.optimizerStep();
  assertClose(parts.getParameter("w2").data, Array.from(whole.getParameter("w2").data));
});

test("a moment that only decays becomes zero, and never a denormal", () => {
  const trainer = new Trainer(module, weights);
  trainer.setSettings({ beta1: 0.8, beta2: 0.8 });
  trainer.step(batch);
  for (let step = 0; step < 500; ++step) {
    trainer.trainStep(batch, 0);
    trainer.optimizerStep();
    trainer.zeroGrad();
  }
  writeFileSync("decayed.safetensors", trainer.save());
});

test("wrong arguments are named, and change nothing", () => {
  const trainer = new Trainer(module, weights);
  const before = trainer.save();
  const x = (data, shape) => () => trainer.step({ ...batch, x: { data, shape } });
  const labels = { data: new BigInt64Array(8).fill(3n), shape: [8] };
  for (const [call, kind, message] of [
    [x(new Float64Array(48), [8, 6]), TypeError, /'x' is float32: give its data as a Float32Array/],
    [x([1, 2], [2]), TypeError, /Float32Array/],
    [x(new Float32Array(47), [8, 6]), TypeError, /'x' has 47 elements/],
    [x(new Float32Array(48), [-8, -6]), TypeError, /whole numbers/],
    [x(new Float32Array(48), [6, 8]), GradcError, /'x'/],
    [() => trainer.step({ ...batch, y: batch.x }), TypeError, /no input 'y': it has 'x', 'labels'/],
    [() => trainer.step({ x: batch.x }), GradcError, /'labels'/],
    [() => trainer.step({ ...batch, labels }), GradcError, /3/],
    [() => trainer.setSettings({ lr: 1 }), TypeError, /'lr' is not one of learningRate/],
    [() => trainer.setSettings({ learningRate: "1" }), TypeError, /must be a number/],
    [() => trainer.setSettings({ schedule: "step" }), TypeError, /one of constant, linear/],
    [() => trainer.setSettings({ learningRate: -1 }), GradcError, /learning.rate/],
    [() => trainer.setParameter("b1", batch.x), GradcError, /'b1'/],
    [() => trainer.load(before.subarray(0, 900)), GradcError, /cut short/],
    [() => trainer.load("net.safetensors"), TypeError, /ArrayBuffer/],
    [() => trainer.exportOnnx(weights), GradcError, /template/],
    [() => new Trainer(Promise.resolve(module), weights), TypeError, /await/],
  ])
    assert.throws(call, (error) => error instanceof kind && message.test(error.message), `${call}`);
  assert.deepEqual(trainer.getParameter("w1"), new Trainer(module, before).getParameter("w1"));
  assert.deepEqual(trainer.settings(), new Trainer(module, before).settings());
  trainer.dispose();
  trainer.dispose();
  assert.throws(() => trainer.step(batch), /disposed/);
});

test("calls give their memory back, and go on after it has grown", () => {
  const template = readFileSync("net.export");
  const cycle = () => {
    const trainer = new Trainer(module, weights);
    assert.throws(() => trainer.load(new Uint8Array(100_000)));
    trainer.exportOnnx(template);
    const { loss } = trainer.step(batch);
    trainer.dispose();
    return loss;
  };
  const [loss, size] = [cycle(), module.wasmMemory.buffer.byteLength];
  for (let round = 0; round < 500; ++round) cycle();
  assert.equal(module.wasmMemory.buffer.byteLength, size);
  const kept = new Trainer(module, weights);
  assert.throws(() => kept.load(new Uint8Array(2 * size)), GradcError);
  assert.ok(module.wasmMemory.buffer.byteLength > size);
  assert.equal(kept.step(batch).loss, loss);
});
