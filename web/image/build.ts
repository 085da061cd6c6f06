// Builds the image, for `jird site`:  node build-image.mjs FOLDER
//
// FOLDER holds pyodide/, the unpacked wheels in packages/, and prepare.py, whose steps run in the site's own
// Python. The result is FOLDER/image.bin, which is yet to be compressed.

import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join, sep } from "node:path";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";
import { boot, xorStaticData } from "./boot.ts";
import { encode, type Image } from "./format.ts";
import type { Runtime } from "./runtime.ts";

const folder = String(process.argv[2]);
const SITE_PACKAGES = "/lib/python3.14/site-packages";

// The same source is to give the same image, so nothing of this moment or this machine may enter it.
Date.now = () => Date.UTC(2026, 0);
performance.now = () => 0;

// Pyodide decides at its first start whether `run_sync` can work. That is for the browser to say, not for Node.
if (!("Suspending" in WebAssembly)) {
  Object.assign(WebAssembly, {
    Suspending: new Proxy(Object, { construct: (_, [given]) => given }),
    promising: Object,
  });
}

// Node would quote the line that threw, and Pyodide's lines are a megabyte long.
process.on("uncaughtException", (error) => {
  console.error(error.message ?? error);
  process.exit(1);
});

async function start(image: Image) {
  const { pyodide, runtime, staticData } = await boot(
    (name) => pathToFileURL(join(folder, "pyodide", name)).href,
    Promise.resolve(image),
    {
      indexURL: join(folder, "pyodide"),
      // Bytecode is smaller without column numbers and docstrings. The worker turns optimisation off again.
      env: { PYTHONHASHSEED: "0", PYTHONNODEBUGRANGES: "1", PYTHONOPTIMIZE: "2", LANG: "C.UTF-8" },
      _sysExecutable: "./this.program",
      _makeSnapshot: true,
    },
  );
  const prepare = readFileSync(join(folder, "prepare.py"), "utf8");
  /** Runs a function of prepare.py. No proxy outlives it, as a snapshot could not hold one. */
  const run = (step: string, given: string[] = []): string[] => {
    const globals = pyodide.runPython("{}");
    const result = pyodide.runPython(`${prepare}\n"\\n".join(${step}(*${JSON.stringify(given)}))`, {
      globals,
    });
    globals.destroy();
    return result.split("\n");
  };
  const read = (paths: string[]): Image["files"] => paths.map((path) => [path, pyodide.FS.readFile(path)]);
  return { pyodide, runtime, staticData, run, read };
}

/** What was freed still holds old bytes, which would not compress. So all free blocks are taken as zeros. */
function zeroFreeMemory(runtime: Runtime): void {
  const end = runtime._sbrk(0);
  const blocks = [];
  for (let size = 1 << 20; size >= 12; size = Math.floor(size * 0.9)) {
    do blocks.push(runtime._calloc(size, 1));
    while ((blocks.at(-1) as number) + size < end);
    runtime._free(blocks.pop() as number);
  }
  for (const block of blocks) runtime._free(block);
}

const packages = join(folder, "packages");
const sources: Image["files"] = readdirSync(packages, { recursive: true, encoding: "utf8" })
  .filter((name) => statSync(join(packages, name)).isFile())
  .map((name) => [`${SITE_PACKAGES}/${name.replaceAll(sep, "/")}`, readFileSync(join(packages, name))]);
sources.sort(([a], [b]) => (a < b ? -1 : 1));

const compiler = await start({ files: sources, libraries: [], pointers: [] });
const libraries = compiler.run("preload");
const standardModules = compiler.run("standard_modules");
const compiled = compiler.read(compiler.run("compile_to_bytecode"));
const pointers = compiler
  .read(libraries)
  .flatMap(([, bytes]) => WebAssembly.Module.imports(new WebAssembly.Module(Buffer.from(bytes))))
  .flatMap(({ module, name }) => (module === "GOT.func" ? { symbol: name } : []));

// A second interpreter imports the bytecode, so its memory holds none of the compiler's garbage.
const { pyodide, runtime, staticData, run, read } = await start({ files: compiled, libraries, pointers });
const functions = () => runtime.wasmTable.length - runtime.freeTableIndexes.length;
const linked = functions();
run("preload");
const files = read(run("finish", standardModules));
if (functions() !== linked) throw new Error("Python linked a function that no snapshot can hold.");
// Pyodide insists that this is empty in a snapshot.
for (const name of Object.keys(pyodide.loadedPackages)) delete pyodide.loadedPackages[name];
zeroFreeMemory(runtime);
const snapshot = pyodide.makeMemorySnapshot({
  serializer: (value) => {
    throw new Error(`A module holds a JavaScript value once it is imported: ${inspect(value, { depth: 0 })}`);
  },
});
xorStaticData(snapshot, staticData);
const parts = encode({ files, libraries, pointers, snapshot });
writeFileSync(join(folder, "image.bin"), Buffer.concat(parts));
process.exit(0);
