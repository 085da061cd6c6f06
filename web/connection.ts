// One worker, and the requests that are waiting for it.

import type { Answer, PageMessage, Request, WorkerMessage } from "./protocol.ts";

export class JirdError extends Error {
  override name = "JirdError";
}

type Delivery = Answer & { bytes?: Uint8Array };

export class Connection {
  /** Set once the worker has died. Every request then rejects with it. */
  failure: JirdError | undefined;

  #worker: Worker;
  #waiting = new Map<number, ReadableStreamDefaultController<Delivery>>();
  #lastId = 0;

  constructor() {
    const address = new URL("worker.js", import.meta.url);
    // Started from a blob, a worker is bound by the page's content security policy.
    const script = new Blob([`import ${JSON.stringify(address)}`], { type: "text/javascript" });
    try {
      this.#worker = new Worker(URL.createObjectURL(script), { type: "module", name: "jird" });
    } catch (error) {
      throw new JirdError(`Jird's worker could not start (${error}). Allow worker-src blob: on this page.`);
    }
    this.#worker.postMessage({ touchPoints: navigator.maxTouchPoints ?? 0 } satisfies PageMessage);
    this.#worker.onmessage = ({ data }: MessageEvent<WorkerMessage>) => {
      if ("fatal" in data) return this.#fail(data.fatal);
      const answer: Answer = JSON.parse(data.json);
      this.#waiting.get(answer.id)?.enqueue({ ...answer, bytes: data.bytes });
    };
    // The worker handles its own exceptions, so this means that its script never ran.
    this.#worker.onerror = () =>
      this.#fail(
        `Jird's worker could not start. Check that ${address} is served, and blob: workers allowed.`,
      );
  }

  /** Send a request, yield its events and return its result. Leaving early aborts it. */
  async *exchange<Event, Result>(
    { files, ...request }: Request,
    signal?: AbortSignal,
  ): AsyncGenerator<Event, { result: Result; bytes?: Uint8Array }> {
    signal?.throwIfAborted();
    if (this.failure) throw this.failure;
    const id = ++this.#lastId;
    this.#post({ id, ...request }, files);
    // A stream serves as the queue. It is read by hand, as Safari cannot iterate over one.
    const inbox = new ReadableStream<Delivery>({
      start: (queue) => void this.#waiting.set(id, queue),
    }).getReader();
    const abort = () => {
      this.#waiting.get(id)?.error(signal?.reason);
      if (this.#waiting.delete(id)) this.#post({ id, method: "abort" });
    };
    signal?.addEventListener("abort", abort);
    try {
      for (;;) {
        const answer = (await inbox.read()).value as Delivery;
        if ("event" in answer) {
          yield answer.event as Event;
          continue;
        }
        this.#waiting.delete(id);
        if ("error" in answer) throw named(answer.error.name, answer.error.message);
        return { result: answer.result as Result, bytes: answer.bytes };
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      abort();
    }
  }

  /** `exchange`, for a caller that wants the result. */
  async call<Result, Event = never>(
    request: Request,
    signal?: AbortSignal,
    onEvent?: (event: Event) => void,
  ) {
    const exchange = this.exchange<Event, Result>(request, signal);
    try {
      for (;;) {
        const step = await exchange.next();
        if (step.done) return step.value;
        onEvent?.(step.value);
      }
    } finally {
      await exchange.return(undefined as never); // Aborts the request if `onEvent` threw.
    }
  }

  close(model: number): void {
    this.#post({ method: "close", model });
  }

  #post(message: object, files?: File[]): void {
    this.#worker.postMessage({
      json: JSON.stringify(message, faithfully),
      files: files?.map((file) => [file.webkitRelativePath, file]), // A copy of a File may lose its path.
    } satisfies PageMessage);
  }

  #fail(message: string): void {
    this.failure ??= new JirdError(message);
    this.#worker.terminate();
    for (const queue of this.#waiting.values()) queue.error(this.failure);
    this.#waiting.clear();
  }
}

function named(name: string, message: string): JirdError {
  return Object.assign(new JirdError(message), { name });
}

/** Left alone, JSON would turn a typed array into an object, and NaN into null, which means "the default". */
function faithfully(key: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw named("RequestError", `${key} is ${value}. Give a finite number.`);
  }
  return ArrayBuffer.isView(value) ? Array.from(value as Int32Array) : value;
}
