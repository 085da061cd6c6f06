// What passes between jird.js and its worker. py/jird/bridge.py reads the requests and writes the answers.

export interface Request {
  method: string;
  model: number;
  input: unknown;
  options: object;
}

export type Answer =
  | { id: number; event: unknown }
  | { id: number; result: unknown }
  | { id: number; error: { name: string; message: string } };

/** An `Answer` as JSON with the bytes of an array result, or the reason why the worker is of no more use. */
export type WorkerMessage = { json: string; bytes: Uint8Array | undefined } | { fatal: string };
