// A phone ends a tab that takes too much memory, without a word. A mark left by the load is the only trace.

import { signal } from "@preact/signals";
import * as v from "valibot";
import { type Choice, catalogue, describe, Remembered } from "./catalogue.ts";
import { stored } from "./stored.ts";

const LOCK = "jird-loading";
const mark = stored("loading", v.nullable(Remembered), null);

/** The model that was loading when an earlier visit was killed. */
export const killedBy = signal<Choice | undefined>(undefined);

export async function marked<T>({ source, dtype, context }: Choice, load: () => Promise<T>): Promise<T> {
  const clear = () => {
    mark.value = null;
  };
  const run = async () => {
    mark.value = { source, dtype, context };
    addEventListener("pagehide", clear); // A tab that is closed or reloaded gets this. A killed one does not.
    try {
      return await load();
    } finally {
      removeEventListener("pagehide", clear);
      clear();
    }
  };
  killedBy.value = undefined;
  return navigator.locks ? navigator.locks.request(LOCK, { mode: "shared" }, run) : run();
}

export async function noticeCrash(): Promise<void> {
  const left = mark.value;
  // The lock dies with its tab, so a mark whose lock is held is another tab's, still at work.
  if (!left || (await navigator.locks?.query())?.held?.some(({ name }) => name === LOCK)) return;
  killedBy.value = left;
  mark.value = null;
}

/** The largest model that needs at most two thirds of the memory, or else this one at its leanest. */
export function smallerThan({ source }: Choice): Choice {
  const room = ((describe(source).memoryBytes ?? 0) * 2) / 3;
  const others = catalogue.value
    .flatMap(({ source, memoryBytes }) => (memoryBytes ? [{ source, memoryBytes }] : []))
    .sort((a, b) => a.memoryBytes - b.memoryBytes);
  const smaller = room ? others.findLast(({ memoryBytes }) => memoryBytes <= room) : others[0];
  return smaller ? { source: smaller.source } : { source, dtype: "q4", context: 1024 };
}
