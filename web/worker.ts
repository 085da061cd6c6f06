// Starts Python, installs the site's wheels, and passes messages between jird.js and jird.bridge.

import type { PyodideInterface } from "pyodide";
import type { PyProxy } from "pyodide/ffi";
import { replay } from "../py/jird/host/replay.js";
import type { PageMessage, WorkerMessage } from "./protocol.ts";

const site = (path: string) => new URL(path, import.meta.url).href;

async function download(path: string): Promise<Response> {
  // Revalidated, since a new build of the site keeps these names.
  const response = await fetch(site(path), { cache: "no-cache" });
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}`);
  return response;
}

async function downloadWheels() {
  const { wheels }: { wheels: string[] } = await (await download("jird-site.json")).json();
  return Promise.all(
    wheels.map(async (path) => ({ path, bytes: new Uint8Array(await (await download(path)).arrayBuffer()) })),
  );
}

async function startPyodide(): Promise<PyodideInterface> {
  // When its WebAssembly cannot be fetched or compiled, Pyodide logs a warning and waits for ever.
  const instantiate = WebAssembly.instantiateStreaming;
  WebAssembly.instantiateStreaming = (...given) => {
    const instance = instantiate(...given);
    instance.catch((error) => die(`${site("pyodide/pyodide.asm.wasm")}: ${error}`));
    return instance;
  };
  const { loadPyodide }: typeof import("pyodide") = await import(site("pyodide/pyodide.mjs"));
  return loadPyodide({ indexURL: site("pyodide/"), env: { JIRD_SITE: site("./") } });
}

/** Gives the function that takes requests. */
async function start(): Promise<(request: string, attachments: unknown[]) => void> {
  const [pyodide, wheels] = await Promise.all([startPyodide(), downloadWheels()]);
  pyodide.FS.mkdir("/wheels");
  for (const { path, bytes } of wheels) {
    if (path.startsWith("wheels/micropip-")) pyodide.unpackArchive(bytes, "wheel");
    else pyodide.FS.writeFile(`/${path}`, bytes, { canOwn: true });
  }
  pyodide.registerJsModule("_jird_replay", { replay, importScript: (address: string) => import(address) });
  const connect = await pyodide.runPythonAsync(`
    import pathlib, shutil, micropip
    await micropip.install([f"emfs:{wheel}" for wheel in pathlib.Path("/wheels").iterdir()], deps=False)
    shutil.rmtree("/wheels")

    from jird.bridge import Bridge
    lambda send: Bridge(send).receive
  `);
  // Pyodide frees the proxy of an argument when the call returns, so arrays are copied out.
  const receive = connect((json: string, attached: PyProxy) => {
    const attachments: unknown[] = attached.toJs();
    const copies = attachments.filter(ArrayBuffer.isView).map(({ buffer }) => buffer);
    self.postMessage({ json, attachments } satisfies WorkerMessage, { transfer: [...new Set(copies)] });
  });
  connect.destroy();
  return receive;
}

let started = false;

/** jird.js answers this by ending the worker. A Python error's last line is its cause. */
function die(error: unknown): void {
  console.error(error);
  const cause = String(error).trim().split("\n").at(-1);
  const fatal = `Python ${started ? "stopped" : "could not start"} (${cause}). Load the model again.`;
  self.postMessage({ fatal } satisfies WorkerMessage);
}

self.addEventListener("error", (event) => {
  event.preventDefault();
  die(event.error ?? event.message);
});
self.addEventListener("unhandledrejection", (event) => {
  // Once Python runs, most rejections leave it in working order: that of an aborted fetch, for one.
  if (started && !event.reason?.pyodide_fatal_error) return;
  event.preventDefault();
  die(event.reason);
});

// Requests that arrive while Python starts wait here, in order.
const early: PageMessage[] = [];
self.onmessage = ({ data }) => early.push(data);
start()
  .then((receive) => {
    // Python finds these where it would on a page's own thread.
    const deliver = (message: PageMessage) => {
      if ("touchPoints" in message) {
        Object.defineProperty(navigator, "maxTouchPoints", {
          value: message.touchPoints,
          configurable: true,
        });
        return;
      }
      for (const [file, value] of message.paths) Object.defineProperty(file, "webkitRelativePath", { value });
      receive(message.json, message.attachments);
    };
    started = true;
    self.onmessage = ({ data }) => deliver(data);
    for (const message of early.splice(0)) deliver(message);
  })
  .catch(die);
