// Starts Python from the image, and joins it to jird.js. A browser's worker and Node's both use this.

import type { PyodideConfig, PyodideInterface } from "pyodide";
import type { PyProxy } from "pyodide/ffi";
import { bind, replay } from "../py/jird/host/replay.js";
import { boot } from "./image/boot.ts";
import { decode, type Image } from "./image/format.ts";
import { readStdlibOnDemand } from "./image/stdlib.ts";
import type { Assets, PageMessage, WorkerMessage } from "./protocol.ts";

export interface Host {
  assets: Assets;
  /** Where Pyodide finds the files that it reads by itself, and any other of its settings. */
  config: PyodideConfig;
  /** Both of these throw if the file cannot be had. */
  read(address: string): Promise<Response>;
  readSync(address: string): Uint8Array;
  post(message: WorkerMessage, transfer: ArrayBuffer[]): void;
  /** More for Python's `worker_glue()`. */
  glue: object;
}

export interface Interpreter {
  pyodide: PyodideInterface;
  receive(message: PageMessage): void;
}

export async function startPython(host: Host): Promise<Interpreter> {
  const address = (path: string) => host.assets[path] as string;
  const image = readImage(host, address("python.bin"));
  const { pyodide } = await boot((name) => address(`pyodide/${name}`), image, host.config);
  readStdlibOnDemand(pyodide, address("pyodide/python_stdlib.zip"), host.readSync);
  pyodide.registerJsModule("_jird_worker", {
    ...host.glue,
    bind,
    replay,
    assets: JSON.stringify(host.assets),
    readAsset: async (address: string) => (await host.read(address)).arrayBuffer(),
    importScript: (address: string) => import(address),
  });
  // Pyodide frees the proxy of an argument when the call returns, so arrays are copied out.
  const receive = pyodide.pyimport("jird.worker").resume((json: string, attached: PyProxy) => {
    const attachments: unknown[] = attached.toJs();
    const copies = attachments.filter(ArrayBuffer.isView).map(({ buffer }) => buffer as ArrayBuffer);
    host.post({ json, attachments }, [...new Set(copies)]);
  });
  return {
    pyodide,
    receive({ json, attachments, paths }) {
      for (const [file, value] of paths) Object.defineProperty(file, "webkitRelativePath", { value });
      receive(json, attachments);
    },
  };
}

/** jird.js answers this message by ending the worker. A Python error's last line is its cause. */
export function fatal(error: unknown, started: boolean): WorkerMessage {
  const cause = String(error).trim().split("\n").at(-1);
  return { fatal: `Python ${started ? "stopped" : "could not start"} (${cause}). Load the model again.` };
}

async function readImage(host: Host, address: string): Promise<Image> {
  try {
    return await decode((await host.read(address)).body as ReadableStream);
  } catch (error) {
    throw new Error(`${address} is missing or damaged: ${(error as Error).message}`);
  }
}
