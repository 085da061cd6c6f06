// One worker, the requests that are waiting for it, and the objects that live in it.

import { startWorker } from "#platform";
import { JirdError, named } from "./errors.ts";
import { pack, unpack } from "./parcels.ts";
import type { Answer, Request, WorkerMessage } from "./protocol.ts";

const remotes = new WeakMap<object, Remote>();

/** Calls into Python: to the package's functions or, with a handle, to the methods of an object. */
export class Remote<Info = unknown> {
  constructor(
    readonly connection: Connection,
    readonly handle?: number,
    /** The object's `info`, as it was when its last request ended. */
    public info = undefined as Info,
  ) {
    remotes.set(this, this);
  }

  /** Of the options, `signal` aborts the call, and a function named like `onProgress` is called back. */
  async call<Result>(method: string, given: readonly unknown[] = [], options: object = {}): Promise<Result> {
    const exchange = this.stream<never, Result>(method, given, options);
    for (;;) {
      const step = await exchange.next();
      if (step.done) return step.value;
    }
  }

  /** For an async generator. Leaving the loop aborts it. */
  stream<Event, Result = void>(method: string, given: readonly unknown[] = [], options: object = {}) {
    const request = { method, target: this.handle, arguments: given, options };
    return this.connection.exchange<Event, Result>(request, (info) => {
      this.info = info as Info;
    });
  }

  /** Wherever `facade` is passed to Python, the object takes its place. */
  behind<Facade extends object>(facade: Facade): Facade {
    remotes.set(facade, this);
    return facade;
  }

  /** Forgets the object, and closes it if it can be closed. */
  close(): void {
    this.connection.post({ close: this.handle });
  }
}

export class Connection {
  /** Set once the worker has died. Every request then rejects with it. */
  failure: JirdError | undefined;
  /** Set once Python has answered. */
  running = false;

  #worker = startWorker((message) => this.#receive(message));
  #waiting = new Map<number, ReadableStreamDefaultController<Answer>>();
  #lastId = 0;
  #unanswered = new Set<number>();

  /** Send a request, yield its events and return its result. Leaving early aborts it. */
  async *exchange<Event, Result>(
    request: Request,
    onInfo: (info: unknown) => void,
  ): AsyncGenerator<Event, Result> {
    const { signal, ...options } = request.options as { signal?: AbortSignal } & Record<string, unknown>;
    signal?.throwIfAborted();
    if (this.failure) throw this.failure;
    const id = ++this.#lastId;
    const listeners = Object.keys(options).filter((name) => /^on[A-Z]/.test(name) && options[name]);
    this.post({ ...request, id, options, listeners });
    this.#unanswered.add(id);
    this.#worker.setBusy(true);
    // A stream serves as the queue. It is read by hand, as Safari cannot iterate over one.
    const inbox = new ReadableStream<Answer>({
      start: (queue) => void this.#waiting.set(id, queue),
    }).getReader();
    const abort = () => {
      this.#waiting.get(id)?.error(signal?.reason);
      if (this.#waiting.delete(id)) this.post({ abort: id });
      this.#setAnswered(id);
    };
    signal?.addEventListener("abort", abort);
    try {
      for (;;) {
        const answer = (await inbox.read()).value as Answer;
        if ("event" in answer) {
          if (answer.listener) (options[answer.listener] as (event: unknown) => void)(answer.event);
          else yield answer.event as Event;
          continue;
        }
        this.#waiting.delete(id);
        if (answer.info) onInfo(answer.info);
        if ("error" in answer) throw named(answer.error.name, answer.error.message);
        return answer.result as Result;
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      abort();
    }
  }

  post(message: object): void {
    const handleOf = (value: object) => {
      const remote = remotes.get(value);
      if (remote?.connection.failure) throw remote.connection.failure;
      if (remote && remote.connection !== this) {
        throw named(
          "RequestError",
          "Isolated code cannot reach a loaded model. Name its source in `models`.",
        );
      }
      return remote?.handle;
    };
    this.#worker.post(pack(message, handleOf));
  }

  #receive(message: WorkerMessage): void {
    if ("fatal" in message) {
      this.terminate(message.fatal);
      return;
    }
    this.running = true;
    const arrived: Remote[] = [];
    const answer: Answer = unpack(message, (handle, info) => {
      const remote = new Remote(this, handle, info);
      arrived.push(remote);
      return remote;
    });
    if (!("event" in answer)) this.#setAnswered(answer.id);
    const queue = this.#waiting.get(answer.id);
    if (queue) queue.enqueue(answer);
    else for (const remote of arrived) remote.close(); // An abort has crossed with the answer.
  }

  #setAnswered(id: number): void {
    this.#unanswered.delete(id);
    this.#worker.setBusy(this.#unanswered.size > 0);
  }

  /** Ends the worker, whatever it is doing. Every request rejects with `message`. */
  terminate(message: string): void {
    this.failure ??= new JirdError(message);
    this.#worker.terminate();
    for (const queue of this.#waiting.values()) queue.error(this.failure);
    this.#waiting.clear();
  }
}
