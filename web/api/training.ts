// Training in the worker, as the page sees it.

import type { Remote } from "../connection.ts";
import type * as Jird from "../jird.js";
import { call, locate, stream } from "../python.ts";

async function runFrom(remote: Remote<Jird.RunInfo>): Promise<Jird.Run> {
  const run = {
    info: remote.info,
    history: await remote.call<Jird.Metrics[]>("history"),
    async train({ onMetrics, onStep, ...options }: Parameters<Jird.Run["train"]>[0] = {}) {
      const note = (metrics: Jird.Metrics) => {
        // After a lost device, the steps since the last checkpoint are taken again.
        run.history = [...run.history.filter(({ step }) => step < metrics.step), metrics];
        onMetrics?.(metrics);
      };
      const move = (info: Jird.RunInfo) => {
        run.info = info;
        onStep?.(info);
      };
      run.info = await remote.call<Jird.RunInfo>("train", [], { ...options, onMetrics: note, onStep: move });
      return run.info;
    },
    pause: () => void remote.call("pause").catch(() => {}), // One that is closed is at rest already.
    close: () => remote.close(),
  };
  return run;
}

const located = <Options extends { base?: string }>(options?: Options) => ({
  ...options,
  base: options?.base && locate(options.base),
});

export const train: typeof Jird.train = {
  start: async (data, options) =>
    runFrom(await call("train:start", [data], { out: "", ...located(options) })),
  resume: async (name, options) => runFrom(await call("train:resume", [name], options)),
  estimate: async (options) => call("train:estimate", [], located(options)),
  describe: async (data, options) => call("train:describe", [data], options),
  history: async (name) => call("train:history", [name]),
  runs: async () => call("train:runs"),
  merge: async (adapter, options) => call("train:merge", [locate(adapter)], { out: "", ...located(options) }),
  async remove(name) {
    await call("train:remove", [name]);
  },
  async download(name) {
    const parts: Blob[] = [];
    for await (const part of stream<BlobPart>("train.stored:archive", [name])) parts.push(new Blob([part]));
    return new Blob(parts, { type: "application/zip" });
  },
};
