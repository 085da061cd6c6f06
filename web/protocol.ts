// What passes between jird.js and its worker. py/jird/bridge.py reads the requests and writes the answers.

export interface Request {
  method: string;
  model?: number;
  input?: unknown;
  /** Picked files, in place of `input`. */
  files?: File[];
  options: object;
}

/** A request as JSON, with what JSON cannot carry; or, first of all, what only the page can see. */
export type PageMessage = { json: string; files?: [path: string, file: File][] } | { touchPoints: number };

export type Answer =
  | { id: number; event: unknown }
  | { id: number; result: unknown }
  | { id: number; error: { name: string; message: string } };

/** An `Answer` as JSON with the bytes of an array result, or the reason why the worker is of no more use. */
export type WorkerMessage = { json: string; bytes: Uint8Array | undefined } | { fatal: string };
