// Implements gradc.d.ts over the C API of a module that gradc_add_web_module() built.
/** @import * as api from "./gradc.js" */
/** @import { Exports } from "./gradc-heap.js" */
import { bytesOf, Heap, Structure } from "./gradc-heap.js";

const SETTINGS = new Structure({
  learningRate: "double",
  weightDecay: "double",
  beta1: "double",
  beta2: "double",
  epsilon: "double",
  biasCorrection: "flag",
  momentum: "double",
  nesterov: "flag",
  clipNorm: "double",
  schedule: ["constant", "linear", "cosine"],
  warmupSteps: "count",
  totalSteps: "count",
  seed: "bits",
  skipNonFinite: "flag",
  averageBatches: "flag",
});
const PROGRESS = new Structure({
  step: "count",
  skipped: "count",
  passes: "count",
  epoch: "count",
  sample: "count",
});
const RESULT = new Structure({
  loss: "double",
  lossWeight: "double",
  gradientNorm: "double",
  learningRate: "double",
  finite: "flag",
  updated: "flag",
});
const TENSOR_INFO = new Structure({
  name: "int",
  type: "int",
  rank: "int",
  maxShape: "int",
  hasGradient: "flag",
  lossOnly: "flag",
});
// The fields after the first stay zero.
const OPTIONS = new Structure({ threads: "int" });
const OPTIONS_BYTES = 40;
const DLTENSOR_BYTES = 40;
const [INPUT, OUTPUT, PARAMETER] = [0, 1, 2];
const [WITHOUT_OPTIMIZER, TRAINABLE_ONLY] = [1, 2];

const TYPES = {
  int8: { code: 0x008, array: Int8Array },
  int16: { code: 0x010, array: Int16Array },
  int32: { code: 0x020, array: Int32Array },
  int64: { code: 0x040, array: BigInt64Array },
  uint8: { code: 0x108, array: Uint8Array },
  uint16: { code: 0x110, array: Uint16Array },
  uint32: { code: 0x120, array: Uint32Array },
  uint64: { code: 0x140, array: BigUint64Array },
  float16: { code: 0x210, array: Uint16Array },
  float32: { code: 0x220, array: Float32Array },
  float64: { code: 0x240, array: Float64Array },
  bfloat16: { code: 0x410, array: Uint16Array },
  bool: { code: 0x608, array: Uint8Array },
};
const TYPE_NAMES = new Map(Object.entries(TYPES).map(([name, { code }]) => [code, name]));

/** @param {readonly number[]} shape */
const countOf = (shape) => shape.reduce((count, extent) => count * extent, 1);

/** @param {api.TensorInfo} info @param {readonly number[]} shape */
const sizeOf = (info, shape) => countOf(shape) * TYPES[info.type].array.BYTES_PER_ELEMENT;

/** @param {api.TensorInfo[]} all @param {string} name @param {string} kind */
function named(all, name, kind) {
  const info = all.find((tensor) => tensor.name === name);
  if (!info) {
    const some = all.slice(0, 8).map((tensor) => `'${tensor.name}'`);
    const more = all.length > some.length ? ", and more" : "";
    throw new TypeError(`the model has no ${kind} '${name}': it has ${some.join(", ")}${more}`);
  }
  return info;
}

/** @param {api.TensorInfo} info @param {api.Tensor} tensor */
function requireFit(info, tensor) {
  const { array } = TYPES[info.type];
  const { data, shape } = tensor ?? {};
  if (!Array.isArray(shape) || !shape.every((size) => Number.isSafeInteger(size) && size >= 0))
    throw new TypeError(`'${info.name}' must be {data, shape}, with a list of whole numbers`);
  // By name, since an array from another frame has another class.
  if (data?.[Symbol.toStringTag] !== array.name)
    throw new TypeError(`'${info.name}' is ${info.type}: give its data as a ${array.name}`);
  if (data.length !== countOf(shape))
    throw new TypeError(
      `'${info.name}' has ${data.length} elements, and its shape [${shape}] has ${countOf(shape)}`,
    );
}

/** @implements {api.GradcError} */
export class GradcError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.name = "GradcError";
    this.status = status;
  }
}

/** @implements {api.Trainer} */
export class Trainer {
  #c;
  #heap;
  #pointer = 0;

  /** @param {api.Module} module @param {api.Bytes} weights @param {{threads?: number}} options */
  constructor(module, weights, options = {}) {
    this.#c = /** @type {Exports} */ (module);
    if (typeof this.#c?._gradc_web_program !== "function")
      throw new TypeError("this is not a model's module: await what its default export returns");
    this.#heap = new Heap(this.#c);
    this.inputs = this.#describe(INPUT);
    this.outputs = this.#describe(OUTPUT);
    this.parameters = this.#describe(PARAMETER);
    this.#pointer = this.#call((heap) => {
      const bytes = bytesOf(weights);
      const [chosen, made] = [heap.zeros(OPTIONS_BYTES), heap.allocate(4)];
      heap.write(OPTIONS, chosen, options);
      const [program, data] = [this.#c._gradc_web_program(), heap.copy(bytes)];
      this.#check(
        this.#c._gradc_trainer_create_from_memory(program, data, bytes.length, chosen, made),
      );
      return heap.word(made);
    });
  }

  dispose() {
    this.#c._gradc_trainer_destroy(this.#pointer);
    this.#pointer = 0;
  }

  /** @returns {api.Settings} */
  settings() {
    return this.#fill(SETTINGS, (to) => this.#c._gradc_get_settings(this.#handle, to));
  }

  /** @param {Partial<api.Settings>} changes */
  setSettings(changes) {
    this.#change(SETTINGS, this.#c._gradc_get_settings, changes, this.#c._gradc_set_settings);
  }

  /** @param {string} pattern @param {number} factor */
  setLrScale(pattern, factor) {
    this.#call((heap) =>
      this.#check(this.#c._gradc_set_lr_scale(this.#handle, heap.text(pattern), factor)),
    );
  }

  /** @returns {api.Progress} */
  progress() {
    return this.#fill(PROGRESS, (to) => this.#c._gradc_get_progress(this.#handle, to));
  }

  /** @param {Partial<api.Progress>} changes */
  setProgress(changes) {
    this.#change(PROGRESS, this.#c._gradc_get_progress, changes, this.#c._gradc_set_progress);
  }

  /** @param {api.Tensors} inputs @returns {api.Result} */
  step(inputs) {
    return this.#fill(RESULT, (to) =>
      this.#c._gradc_step(this.#handle, ...this.#passInputs(inputs), to),
    );
  }

  /** @param {api.Tensors} inputs @returns {api.Result} */
  trainStep(inputs, scale = 1) {
    return this.#fill(RESULT, (to) =>
      this.#c._gradc_train_step(this.#handle, ...this.#passInputs(inputs), scale, to),
    );
  }

  /** @returns {api.Result} */
  optimizerStep() {
    return this.#fill(RESULT, (to) => this.#c._gradc_optimizer_step(this.#handle, to));
  }

  zeroGrad() {
    this.#check(this.#c._gradc_zero_grad(this.#handle));
  }

  /** @param {api.Tensors} inputs @returns {api.Result} */
  evalStep(inputs) {
    return this.#fill(RESULT, (to) =>
      this.#c._gradc_eval_step(this.#handle, ...this.#passInputs(inputs), 0, 0, to),
    );
  }

  /** @param {api.Tensors} inputs @returns {api.Tensors} */
  infer(inputs) {
    return this.#call((heap) => {
      const given = this.#passInputs(inputs);
      /** @param {number} index @param {(to: number, rank: number) => number} ask */
      const shapeOf = (index, ask) => {
        const rank = this.outputs[index].maxShape.length;
        const to = heap.allocate(8 * rank);
        this.#check(ask(to, rank));
        return heap.shape(to, rank);
      };
      const list = heap.zeros(DLTENSOR_BYTES * this.outputs.length);
      const places = this.outputs.map((info, index) => {
        const shape = shapeOf(index, (to, rank) =>
          this.#c._gradc_output_shape(this.#handle, ...given, index, to, rank),
        );
        return this.#makeRoom(list + DLTENSOR_BYTES * index, info, shape);
      });
      this.#check(this.#c._gradc_infer(this.#handle, ...given, list, places.length));
      const outputs = this.outputs.map((info, index) => {
        const shape = shapeOf(index, (to, rank) =>
          this.#c._gradc_last_output_shape(this.#handle, index, to, rank),
        );
        return [info.name, this.#take(places[index], info, shape)];
      });
      return Object.fromEntries(outputs);
    });
  }

  /** @param {string} name @returns {api.Tensor} */
  getParameter(name) {
    const info = named(this.parameters, name, "parameter");
    return this.#call((heap) => {
      const view = heap.allocate(DLTENSOR_BYTES);
      const data = this.#makeRoom(view, info, info.maxShape);
      this.#check(this.#c._gradc_get_parameter(this.#handle, heap.text(name), view));
      return this.#take(data, info, [...info.maxShape]);
    });
  }

  /** @param {string} name @param {api.Tensor} value */
  setParameter(name, value) {
    this.#call((heap) => {
      const view = heap.allocate(DLTENSOR_BYTES);
      this.#pass(view, named(this.parameters, name, "parameter"), value);
      this.#check(this.#c._gradc_set_parameter(this.#handle, heap.text(name), view));
    });
  }

  save({ withoutOptimizer = false, trainableOnly = false } = {}) {
    const flags = (withoutOptimizer ? WITHOUT_OPTIMIZER : 0) | (trainableOnly ? TRAINABLE_ONLY : 0);
    return this.#call((heap) => {
      const told = heap.allocate(4);
      this.#check(this.#c._gradc_save_to_memory(this.#handle, 0, 0, told, flags));
      const size = heap.word(told);
      const buffer = heap.allocate(size);
      this.#check(this.#c._gradc_save_to_memory(this.#handle, buffer, size, told, flags));
      return heap.view(buffer, size).slice();
    });
  }

  /** @param {api.Bytes} checkpoint */
  load(checkpoint, { withoutOptimizer = false } = {}) {
    const [bytes, flags] = [bytesOf(checkpoint), withoutOptimizer ? WITHOUT_OPTIMIZER : 0];
    this.#call((heap) =>
      this.#check(
        this.#c._gradc_load_from_memory(this.#handle, heap.copy(bytes), bytes.length, flags),
      ),
    );
  }

  /** @param {api.Bytes} template */
  exportOnnx(template) {
    // The module's files are in its own memory.
    const [bytes, path] = [bytesOf(template), "/tmp/export.onnx"];
    this.#call((heap) => {
      const [data, name] = [heap.copy(bytes), heap.text(path)];
      this.#check(this.#c._gradc_export_from_memory(this.#handle, data, bytes.length, name, 0));
    });
    try {
      return this.#c.FS.readFile(path);
    } finally {
      this.#c.FS.unlink(path);
    }
  }

  get #handle() {
    if (this.#pointer === 0) throw new TypeError("the trainer has been disposed of");
    return this.#pointer;
  }

  /** @param {number} status */
  #check(status) {
    if (status !== 0)
      throw new GradcError(status, this.#c.UTF8ToString(this.#c._gradc_last_error()));
  }

  /** @template T @param {(heap: Heap) => T} body */
  #call(body) {
    try {
      return body(this.#heap);
    } finally {
      this.#heap.release();
    }
  }

  /** @param {Structure} structure @param {(address: number) => number} write */
  #fill(structure, write) {
    return this.#call((heap) => {
      const address = heap.zeros(structure.size);
      this.#check(write(address));
      return heap.read(structure, address);
    });
  }

  /**
   * @typedef {(trainer: number, address: number) => number} Accessor
   * @param {Structure} structure @param {Accessor} get @param {object} changes @param {Accessor} set
   */
  #change(structure, get, changes, set) {
    this.#call((heap) => {
      const address = heap.allocate(structure.size);
      this.#check(get(this.#handle, address));
      heap.write(structure, address, changes);
      this.#check(set(this.#handle, address));
    });
  }

  /** @param {number} kind @returns {api.TensorInfo[]} */
  #describe(kind) {
    const program = this.#c._gradc_web_program();
    return Array.from({ length: this.#c._gradc_count(program, kind) }, (_, index) => {
      const { rank, ...info } = this.#fill(TENSOR_INFO, (to) =>
        this.#c._gradc_describe(program, kind, index, to),
      );
      return {
        ...info,
        name: this.#c.UTF8ToString(info.name),
        type: TYPE_NAMES.get(info.type),
        maxShape: this.#heap.shape(info.maxShape, rank),
      };
    });
  }

  /**
   * Writes a DLTensor at `view`, and returns the address of its elements.
   * @param {number} view @param {api.TensorInfo} info @param {readonly number[]} shape
   */
  #makeRoom(view, info, shape) {
    const data = this.#heap.allocate(sizeOf(info, shape));
    const extents = this.#heap.copy(bytesOf(BigInt64Array.from(shape, BigInt)));
    this.#c._gradc_tensor(view, data, TYPES[info.type].code, shape.length, extents);
    return data;
  }

  /** @param {number} view @param {api.TensorInfo} info @param {api.Tensor} tensor */
  #pass(view, info, tensor) {
    requireFit(info, tensor);
    const data = this.#makeRoom(view, info, tensor.shape);
    this.#heap.view(data, tensor.data.byteLength).set(bytesOf(tensor.data));
  }

  /** @param {api.Tensors} inputs @returns {[list: number, count: number]} */
  #passInputs(inputs) {
    const list = this.#heap.zeros(DLTENSOR_BYTES * this.inputs.length);
    for (const [name, tensor] of Object.entries(inputs)) {
      const info = named(this.inputs, name, "input");
      this.#pass(list + DLTENSOR_BYTES * this.inputs.indexOf(info), info, tensor);
    }
    return [list, this.inputs.length];
  }

  /** @param {number} address @param {api.TensorInfo} info @param {number[]} shape */
  #take(address, info, shape) {
    const { buffer } = this.#heap.view(address, sizeOf(info, shape)).slice();
    return { data: new TYPES[info.type].array(buffer), shape };
  }
}
