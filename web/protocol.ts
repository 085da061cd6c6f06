// What passes between jird.js and its worker. py/jird/bridge.py reads the requests and writes the answers.

export interface Request {
  /** A method of `target`, a function of `jird`, or `module:function` for one inside the package. */
  method: string;
  /** A handle. */
  target?: number;
  arguments: readonly unknown[];
  options: object;
}

/**
 * Any number of events answer a request, and then one result or error. An event may be for a listener.
 * `info` is the target's, as it is by then.
 */
export type Answer =
  | { id: number; event: unknown; listener?: string }
  | { id: number; result: unknown; info: unknown }
  | { id: number; error: { name: string; message: string }; info: unknown };

/** JSON, and the attachments that it points to. */
export interface Parcel {
  json: string;
  attachments: unknown[];
}

/** The address of each file that the worker may need, by its path in a site. A bundler renames the files. */
export type Assets = Record<string, string>;

/** The first message, which starts Python. It holds what only the page can know. */
export interface Startup {
  assets: Assets;
  touchPoints: number;
}

/**
 * A request with its `id` and `listeners`, `{abort: id}` or `{close: handle}`. A copy of a File may lose its
 * path, so that goes beside it.
 */
export type PageMessage = Parcel & { paths: [File, string][] };

/** An answer, or the reason why the worker is of no more use. */
export type WorkerMessage = Parcel | { fatal: string };

/** A running worker, as jird.js holds it on any platform. */
export interface Thread {
  post(message: PageMessage): void;
  /** Whether a request is waiting. Under Node, an idle worker lets the program end. */
  setBusy(busy: boolean): void;
  terminate(): void;
}
