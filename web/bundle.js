// Bundles the page, jird.js and the worker into the folder named on the command line.

import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const outdir = process.argv[2];
const absWorkingDir = fileURLToPath(new URL(".", import.meta.url));

await build({
  absWorkingDir,
  outdir,
  entryPoints: {
    jird: "client.ts",
    "jird.d": "jird.d.ts",
    worker: "worker.ts",
    page: "page/main.ts",
    style: "page/style.css",
    index: "page/index.html",
    icon: "page/icon.svg",
    models: "page/models.json",
  },
  loader: { ".d.ts": "copy", ".html": "copy", ".svg": "copy", ".json": "copy" },
  bundle: true,
  format: "esm",
  target: "es2023",
  logLevel: "warning",
  plugins: [
    {
      // The page imports the site's jird.js at run time, as anyone else's page would.
      name: "published-jird",
      setup: (plugin) =>
        plugin.onResolve({ filter: /\/jird\.js$/ }, () => ({ path: "./jird.js", external: true })),
    },
  ],
});
