// The benchmark goes on while the user looks at other views, and its result joins the bug report.

import { signal } from "@preact/signals";
import { bench } from "../../jird.js";
import type { Choice } from "./catalogue.ts";
import { isAbort, unload, watchLoad } from "./engine.ts";
import { announcement, problem, report } from "./notices.ts";

export const benchmarking = signal<AbortController | undefined>(undefined);
export const benchmark = signal<Record<string, unknown> | undefined>(undefined);

export async function runBenchmark(choice: Choice): Promise<void> {
  const { source, files, dtype, context, token } = choice;
  benchmarking.value = new AbortController();
  const { signal } = benchmarking.value;
  problem.value = benchmark.value = undefined;
  try {
    await unload(); // The benchmark loads a copy of its own.
    const figures = await watchLoad(choice, (onProgress) =>
      bench(files ?? source, { dtype, context, token, signal, onProgress }),
    );
    benchmark.value = { model: source.replace(/\?.*/, ""), ...figures }; // A query may be what grants access.
    announcement.value = "The benchmark has finished";
  } catch (error) {
    if (!isAbort(error)) report(error, "The benchmark could not run");
  } finally {
    benchmarking.value = undefined;
  }
}
