// What is checked before any model is loaded: its task, its size, and the user's consent to a download.

import { signal } from "@preact/signals";
import { type Estimate, estimate, type LoadOptions, type Source, type Task } from "../../jird.js";
import { statesSize } from "./catalogue.ts";
import { comfortableMemory } from "./device.ts";
import { bytes } from "./words.ts";

const TASKS: Record<Task, { model: string; verb: string }> = {
  generate: { model: "a chat model", verb: "chat" },
  embed: { model: "an embedding model", verb: "search documents" },
  classify: { model: "a text classifier", verb: "classify" },
  rerank: { model: "a reranker", verb: "rerank" },
  tag: { model: "a token classifier", verb: "tag words" },
  transcribe: { model: "a speech recognition model", verb: "transcribe speech" },
  speak: { model: "a speech synthesis model", verb: "speak" },
};

export interface Question {
  title: string;
  detail: string;
  accept: string;
  answer: (yes: boolean) => void;
}

/** Questions that wait for the user. The page shows the first. */
export const questions = signal<Question[]>([]);

interface Purpose {
  name: string;
  task: Task;
  /** The end of the question about a download. Without it, the user has agreed already. */
  ask?: string;
}

/** Reads no weights. Rejects with an AbortError if the user declines. */
export async function preflight(
  source: Source,
  options: LoadOptions & { signal: AbortSignal },
  { name, task, ask }: Purpose,
): Promise<Estimate> {
  const found = await estimate(source, options);
  requireTask(name, found.task, task);
  const { downloadBytes, memoryBytes } = found;
  const large =
    !(typeof source === "string" && statesSize(source)) && memoryBytes > 2 * comfortableMemory.value;
  const memory = large ? `It needs ${bytes(memoryBytes)} of memory, which this device may not have.` : "";
  if (downloadBytes && ask) {
    const detail = `${name} is ${bytes(downloadBytes)} to download. ${ask} ${memory}`;
    await confirm({ title: `Download ${TASKS[task].model}?`, detail, accept: "Download" }, options.signal);
  } else if (large) {
    await confirm({ title: `Load ${name}?`, detail: memory, accept: "Load" }, options.signal);
  }
  return found;
}

export function requireTask(name: string, found: Task, wanted: Task): void {
  if (found === wanted) return;
  throw new Error(
    `${name} is ${TASKS[found].model}, so it cannot ${TASKS[wanted].verb}. Choose ${TASKS[wanted].model}.`,
  );
}

async function confirm(text: Omit<Question, "answer">, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  const { promise, resolve: answer } = Promise.withResolvers<boolean>();
  const question = { ...text, answer };
  signal.addEventListener("abort", () => answer(false));
  questions.value = [...questions.value, question];
  const yes = await promise;
  questions.value = questions.value.filter((each) => each !== question);
  if (!yes) throw new DOMException("The user declined.", "AbortError");
}
