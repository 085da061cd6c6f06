// jird.js. Its interface is jird.d.ts, and everything that it does is done by Python in the worker.

import { Connection } from "./connection.ts";
import type * as Jird from "./jird.js";
import type { Request } from "./protocol.ts";

export { JirdError } from "./connection.ts";

let shared: Connection | undefined;
let lastModel = 0;

function connect(signal?: AbortSignal): Connection {
  signal?.throwIfAborted();
  if (!shared || shared.failure) shared = new Connection();
  return shared;
}

export const load: typeof Jird.load = async (source, { onProgress, signal, ...options } = {}) => {
  const connection = connect(signal);
  const model = ++lastModel;
  try {
    const request = { method: "load", model, ...locate(source), options };
    const { result } = await connection.call<Jird.ModelInfo, Jird.Progress>(request, signal, onProgress);
    return handle(connection, model, result);
  } catch (error) {
    connection.close(model); // An abort may have crossed with the end of the load.
    throw error;
  }
};

async function ask<Result>(
  request: Omit<Request, "options">,
  { onProgress, signal, ...options }: Jird.LoadOptions = {},
): Promise<Result> {
  const answer = connect(signal).call<Result, Jird.Progress>({ ...request, options }, signal, onProgress);
  return (await answer).result;
}

export const estimate: typeof Jird.estimate = async (source, options) =>
  ask({ method: "estimate", ...locate(source) }, options);
export const bench: typeof Jird.bench = async (source, options) =>
  ask({ method: "bench", ...locate(source) }, options);
export const doctor: typeof Jird.doctor = () => ask({ method: "doctor" });
export const cachedModels: typeof Jird.cachedModels = () => ask({ method: "cachedModels" });
export const deleteCached: typeof Jird.deleteCached = async (id) => {
  await ask({ method: "deleteCached", input: id });
};
export const start: typeof Jird.start = async () => {
  await ask({ method: "start" });
};

/** A worker cannot ask for this, so it is the one thing that Python does not do. */
export const persist: typeof Jird.persist = async () =>
  (await navigator.storage?.persist?.().catch(() => false)) ?? false;

/** The worker does not know the page's address. Whatever is neither relative nor files passes as it is. */
function locate(source: Jird.Source): Pick<Request, "input" | "files"> {
  if (source instanceof File) return { files: [source] };
  if (Array.isArray(source) || source instanceof FileList) {
    const files = Array.from(source);
    if (files.every((file) => file instanceof File)) return { files };
  }
  const relative = typeof source === "string" && /^[./]|\/$/.test(source);
  return { input: relative ? new URL(source, globalThis.document?.baseURI ?? location.href) : source };
}

function handle(connection: Connection, model: number, info: Jird.ModelInfo): Jird.Model {
  const call = <Result>(method: string, input: unknown, { signal, ...options }: Jird.GenerateOptions = {}) =>
    connection.call<Result>({ method, model, input, options }, signal);

  const method =
    <Result>(name: string) =>
    async (input: unknown, options?: object) =>
      (await call<Result>(name, input, options)).result;

  async function* events(input: readonly Jird.Message[], { signal, ...options }: Jird.GenerateOptions = {}) {
    yield* connection.exchange<Jird.ReplyEvent, null>({ method: "events", model, input, options }, signal);
  }

  return {
    info,
    tokenizer: { encode: method("encode"), decode: method("decode") },
    chat: method("chat"),
    complete: method("complete"),
    events,
    async *stream(messages, options) {
      for await (const event of events(messages, options)) if (event.type === "text") yield event.text;
    },
    async logits(tokenIds, options) {
      const { result, bytes } = await call<[number, number]>("logits", tokenIds, options);
      const [tokens, vocabulary] = result;
      const all = new Float32Array((bytes as Uint8Array).buffer);
      return Array.from({ length: tokens }, (_, row) =>
        all.subarray(row * vocabulary, (row + 1) * vocabulary),
      );
    },
    close: () => connection.close(model),
  };
}
