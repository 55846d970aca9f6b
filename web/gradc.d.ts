// gradc's C API for JavaScript. docs/browser.md shows it in use, and gradc.h documents each call.

export type ElementType =
  | "int8"
  | "int16"
  | "int32"
  | "int64"
  | "uint8"
  | "uint16"
  | "uint32"
  | "uint64"
  | "float16"
  | "float32"
  | "float64"
  | "bfloat16"
  | "bool";

/** A Uint16Array holds the bits of 16-bit floats, and a Uint8Array holds booleans. */
export type Elements =
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array
  | Float32Array
  | Float64Array;

/** Dense and row-major. */
export interface Tensor {
  data: Elements;
  shape: readonly number[];
}

/** By name. */
export type Tensors = Record<string, Tensor>;

export interface TensorInfo {
  name: string;
  type: ElementType;
  /** The largest extents. A parameter's are fixed. */
  maxShape: number[];
  /** Of a parameter: it trains. */
  hasGradient: boolean;
  /** An input that `infer` does not need. */
  lossOnly: boolean;
}

export interface Settings {
  learningRate: number;
  weightDecay: number;
  beta1: number;
  beta2: number;
  epsilon: number;
  biasCorrection: boolean;
  momentum: number;
  nesterov: boolean;
  /** 0 is off. */
  clipNorm: number;
  schedule: "constant" | "linear" | "cosine";
  warmupSteps: number;
  totalSteps: number;
  seed: bigint;
  skipNonFinite: boolean;
  averageBatches: boolean;
}

export interface Progress {
  step: number;
  skipped: number;
  passes: number;
  /** These two are the application's place in its data, which checkpoints keep for it. */
  epoch: number;
  sample: number;
}

export interface Result {
  loss: number;
  lossWeight: number;
  /** -1 where it was not measured. */
  gradientNorm: number;
  learningRate: number;
  finite: boolean;
  updated: boolean;
}

export type Bytes = ArrayBuffer | ArrayBufferView;

/** What the default export of a model's module resolves to. */
export type Module = object;

/** A call that the runtime refused. A wrong type of argument throws a TypeError. */
export class GradcError extends Error {
  constructor(status: number, message: string);
  /** The value of the gradc_status. */
  readonly status: number;
}

/** Every call blocks until it is done, so a page should train in a worker. */
export class Trainer {
  /** `weights` is NAME.safetensors or a whole checkpoint. */
  constructor(module: Module, weights: Bytes, options?: { threads?: number });

  readonly inputs: TensorInfo[];
  readonly outputs: TensorInfo[];
  readonly parameters: TensorInfo[];

  settings(): Settings;
  /** Leaves those that are not given as they are. */
  setSettings(changes: Partial<Settings>): void;
  setLrScale(pattern: string, factor: number): void;
  progress(): Progress;
  setProgress(changes: Partial<Progress>): void;

  step(inputs: Tensors): Result;
  /** Adds `scale` times the gradient to the stored gradients. */
  trainStep(inputs: Tensors, scale?: number): Result;
  optimizerStep(): Result;
  zeroGrad(): void;
  evalStep(inputs: Tensors): Result;
  infer(inputs: Tensors): Tensors;

  getParameter(name: string): Tensor;
  setParameter(name: string, value: Tensor): void;

  save(options?: { withoutOptimizer?: boolean; trainableOnly?: boolean }): Uint8Array;
  /** If it fails, the trainer is unchanged. */
  load(checkpoint: Bytes, options?: { withoutOptimizer?: boolean }): void;
  /** The ONNX file of the model with these weights. `template` is NAME.export. */
  exportOnnx(template: Bytes): Uint8Array;

  /** Gives its memory back to the module. */
  dispose(): void;
}
