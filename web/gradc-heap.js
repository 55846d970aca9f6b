// Moves values in and out of a module's memory, as C lays them out on wasm32.

/**
 * @typedef {object} Library
 * @property {WebAssembly.Memory} wasmMemory
 * @property {(address: number) => string} UTF8ToString
 * @property {{readFile(path: string): Uint8Array, unlink(path: string): void}} FS
 * @typedef {Library & Record<`_${string}`, (...values: number[]) => number>} Exports
 *
 * @typedef {"double" | "int" | "flag" | "count" | "bits" | readonly string[]} Field
 *   A count is an int64_t, bits are a uint64_t, and a list names the values of an enumeration.
 * @typedef {Record<string, Field>} Fields
 */

/** @param {unknown} value @returns {Uint8Array} */
export function bytesOf(value) {
  if (ArrayBuffer.isView(value))
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  throw new TypeError("a file's contents must be an ArrayBuffer or a typed array");
}

/** @param {Field} kind @param {unknown} value */
function fits(kind, value) {
  if (typeof kind !== "string") return typeof value === "string" && kind.includes(value);
  if (kind === "double") return typeof value === "number";
  if (kind === "flag") return typeof value === "boolean";
  if (kind === "int") return typeof value === "number" && value === (value | 0);
  if (kind === "count") return Number.isSafeInteger(value);
  const whole = Number.isSafeInteger(value) ? BigInt(Number(value)) : value;
  return typeof whole === "bigint" && whole === BigInt.asUintN(64, whole);
}

/** @param {Field} kind */
function describe(kind) {
  if (typeof kind !== "string") return `one of ${kind.join(", ")}`;
  const names = { double: "a number", flag: "true or false", bits: "a whole number of 0 or more" };
  return kind === "int" || kind === "count" ? "a whole number" : names[kind];
}

/** A structure of C. */
export class Structure {
  /** @type {Map<string, {kind: Field, offset: number}>} */
  fields = new Map();

  /** @param {Fields} fields */
  constructor(fields) {
    let end = 0;
    for (const [name, kind] of Object.entries(fields)) {
      const size = kind === "double" || kind === "count" || kind === "bits" ? 8 : 4;
      const offset = Math.ceil(end / size) * size;
      this.fields.set(name, { kind, offset });
      end = offset + size;
    }
    this.size = Math.ceil(end / 8) * 8;
  }
}

/** The memory of one call. All that it allocates goes back on `release`. */
export class Heap {
  #exports;
  /** @type {number[]} */
  #blocks = [];

  /** @param {Exports} exports */
  constructor(exports) {
    this.#exports = exports;
  }

  release() {
    for (const block of this.#blocks.splice(0)) this.#exports._free(block);
  }

  /** A view lasts only until the memory grows. @param {number} address @param {number} size */
  view(address, size) {
    return new Uint8Array(this.#exports.wasmMemory.buffer, address, size);
  }

  /** @param {number} size */
  allocate(size) {
    const address = size < 2 ** 31 ? this.#exports._malloc(Math.max(size, 1)) : 0;
    if (address === 0) throw new RangeError(`the module has no room for ${size} more bytes`);
    this.#blocks.push(address);
    return address;
  }

  /** @param {number} size */
  zeros(size) {
    const address = this.allocate(size);
    this.view(address, size).fill(0);
    return address;
  }

  /** @param {Uint8Array} bytes */
  copy(bytes) {
    const address = this.allocate(bytes.length);
    this.view(address, bytes.length).set(bytes);
    return address;
  }

  /** @param {string} text */
  text(text) {
    return this.copy(new TextEncoder().encode(`${text}\0`));
  }

  /** A pointer or a size. @param {number} address */
  word(address) {
    return new DataView(this.#exports.wasmMemory.buffer).getUint32(address, true);
  }

  /** @param {number} address @param {number} rank */
  shape(address, rank) {
    return Array.from(new BigInt64Array(this.view(address, 8 * rank).slice().buffer), Number);
  }

  /** @param {Structure} structure @param {number} address @returns {any} */
  read(structure, address) {
    const memory = new DataView(this.#exports.wasmMemory.buffer, address);
    const valueAt = (/** @type {Field} */ kind, /** @type {number} */ offset) => {
      if (kind === "double") return memory.getFloat64(offset, true);
      if (kind === "count") return Number(memory.getBigInt64(offset, true));
      if (kind === "bits") return memory.getBigUint64(offset, true);
      const number = memory.getInt32(offset, true);
      return kind === "int" ? number : kind === "flag" ? number !== 0 : kind[number];
    };
    return Object.fromEntries(
      Array.from(structure.fields, ([name, { kind, offset }]) => [name, valueAt(kind, offset)]),
    );
  }

  /** @param {Structure} structure @param {number} address @param {object} changes */
  write(structure, address, changes) {
    const memory = new DataView(this.#exports.wasmMemory.buffer, address);
    for (const [name, value] of Object.entries(changes)) {
      const field = structure.fields.get(name);
      if (!field)
        throw new TypeError(`'${name}' is not one of ${[...structure.fields.keys()].join(", ")}`);
      const { kind, offset } = field;
      if (value === undefined) continue;
      if (!fits(kind, value)) throw new TypeError(`'${name}' must be ${describe(kind)}`);
      if (kind === "double") memory.setFloat64(offset, value, true);
      else if (kind === "count" || kind === "bits") memory.setBigInt64(offset, BigInt(value), true);
      else memory.setInt32(offset, Array.isArray(kind) ? kind.indexOf(value) : Number(value), true);
    }
  }
}
