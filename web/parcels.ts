// Values as JSON and attachments. What JSON cannot hold stands in it as {"\0": [kind, ...]}.

import { named } from "./errors.ts";
import type { Parcel } from "./protocol.ts";

const MARK = "\0";
const DEEPEST = 200; // Far deeper JSON would end Python.

/** A list of files, even when it is empty. */
export class Files extends Array<File> {}

const isFiles = (value: unknown) =>
  value instanceof Files ||
  (Array.isArray(value) && value.length > 0 && value.every((each) => each instanceof File));

/** What Python gets as the browser's own object. */
const isNative = (value: unknown) =>
  isFiles(value) ||
  [Blob, globalThis.ImageBitmap, globalThis.ImageData].some((kind) => kind && value instanceof kind);

/** `handleOf` knows the objects that stand for one in Python. */
export function pack(message: object, handleOf: (value: object) => number | undefined) {
  const attachments: unknown[] = [];
  const attach = (kind: string, value: unknown) => ({ [MARK]: [kind, attachments.push(value) - 1] });
  const depths = new Map<unknown, number>();
  const json = JSON.stringify(message, function (key, given: unknown) {
    // Left alone, JSON would turn NaN into null, which means "the default".
    if (typeof given === "number" && !Number.isFinite(given)) {
      throw named("RequestError", `${key} is ${given}. Give a finite number.`);
    }
    if (typeof given !== "object" || given === null) return given;
    const depth = (depths.get(this) ?? 0) + 1;
    if (depth > DEEPEST) throw named("RequestError", `${key} is nested more than ${DEEPEST} deep.`);
    depths.set(given, depth);
    const value = globalThis.FileList && given instanceof FileList ? Files.from(given) : given;
    if (value instanceof ArrayBuffer || value instanceof Uint8Array) return attach("bytes", value);
    if (ArrayBuffer.isView(value)) return attach("array", value);
    if (isNative(value)) return attach("object", value);
    const handle = handleOf(value);
    return handle ? { [MARK]: ["handle", handle] } : value;
  });
  const files = attachments.flat().filter((each) => each instanceof File);
  return { json, attachments, paths: files.map((file): [File, string] => [file, file.webkitRelativePath]) };
}

export function unpack({ json, attachments }: Parcel, remote: (handle: number, info: unknown) => object) {
  return JSON.parse(json, (_, value) => {
    const [kind, first, second] = Array.isArray(value?.[MARK]) ? value[MARK] : [];
    if (kind === "number") return Number(first);
    if (kind === "object") return attachments[first];
    if (kind === "array") return rows(attachments[first] as Float32Array, second);
    return kind === "handle" ? remote(first, second) : value;
  });
}

/** An array of several axes becomes lists of views. */
function rows(flat: Float32Array, [length = 0, ...rest]: number[]): unknown {
  if (!rest.length) return flat;
  const size = flat.length / length;
  return Array.from({ length }, (_, row) => rows(flat.subarray(row * size, (row + 1) * size), rest));
}
