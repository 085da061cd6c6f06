// jird.js. Its interface is jird.d.ts, and everything that it does is done by Python in the worker.

import type * as Jird from "./jird.js";
import { call, callLoader, locate, located } from "./python.ts";

export { documents } from "./api/documents.ts";
export * from "./api/openai.ts";
export { runPython } from "./api/playground.ts";
export { train } from "./api/training.ts";
export { JirdError } from "./errors.ts";
export { load } from "./model.ts";

export const estimate: typeof Jird.estimate = async (source, options) =>
  call("estimate", [locate(source)], { ...located(options), adapter: undefined }); // It takes load's options.
export const bench: typeof Jird.bench = async (source, options) => callLoader("bench", source, options);
export const doctor: typeof Jird.doctor = () => call("doctor");
export const cachedModels: typeof Jird.cachedModels = () => call("cached_models");
export const deleteCached: typeof Jird.deleteCached = async (id) => {
  await call("delete_cached", [id]);
};
export const start: typeof Jird.start = async () => {
  await call("__name__"); // Any answer shows that Python runs.
};

/** A worker cannot ask for this, so it is the one thing that Python does not do. */
export const persist: typeof Jird.persist = async () =>
  (await globalThis.navigator?.storage?.persist?.().catch(() => false)) ?? false;
