// What passes between jird.js and its worker. py/jird/bridge.py reads the requests and writes the answers.

export interface Request {
  /** A method of `target`, a function of `jird`, or `module:function` for one inside the package. */
  method: string;
  /** A handle. */
  target?: number;
  arguments: readonly unknown[];
  options: object;
}

/** Any number of events answer a request, and then one result or error. An event may be for a listener. */
export type Answer =
  | { id: number; event: unknown; listener?: string }
  | { id: number; result: unknown }
  | { id: number; error: { name: string; message: string } };

/** JSON, and the attachments that it points to. */
export interface Parcel {
  json: string;
  attachments: unknown[];
}

/**
 * A parcel holds a request with its `id` and `listeners`, `{abort: id}` or `{close: handle}`. A copy of a
 * File may lose its path, so that goes beside it. First of all comes what only the page can see.
 */
export type PageMessage = (Parcel & { paths: [File, string][] }) | { touchPoints: number };

/** An answer, or the reason why the worker is of no more use. */
export type WorkerMessage = Parcel | { fatal: string };
