// jird.js. Its interface is jird.d.ts, and everything that it does is done by Python in the worker.

import { Connection } from "./connection.ts";
import type * as Jird from "./jird.js";

export { JirdError } from "./connection.ts";

let shared: Connection | undefined;
let lastModel = 0;

export const load: typeof Jird.load = async (source, { onProgress, signal, ...options } = {}) => {
  signal?.throwIfAborted();
  if (!shared || shared.failure) shared = new Connection();
  const connection = shared;
  const model = ++lastModel;
  try {
    const request = { method: "load", model, input: resolve(source), options };
    const { result } = await connection.call<Jird.ModelInfo, Jird.Progress>(request, signal, onProgress);
    return handle(connection, model, result);
  } catch (error) {
    connection.close(model); // An abort may have crossed with the end of the load.
    throw error;
  }
};

/** The worker does not know the page's address. Whatever is not relative passes as it is. */
function resolve(source: string | URL): string | URL {
  const relative = typeof source === "string" && /^[./]|\/$/.test(source);
  return relative ? new URL(source, globalThis.document?.baseURI ?? location.href) : source;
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
