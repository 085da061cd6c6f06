// The playground's program and its output. A run goes on while the user looks at other views.

import { batch, computed, signal } from "@preact/signals";
import * as v from "valibot";
import { type Metrics, type PythonOptions, runPython } from "../../jird.js";
import { fetchSample, files } from "./dataset.ts";
import { comfortableMemory, keepAwake } from "./device.ts";
import { isAbort, ready, unload } from "./engine.ts";
import { EXAMPLES, LESSONS } from "./examples.ts";
import { announcement } from "./notices.ts";
import { live } from "./replies.ts";
import { stored } from "./stored.ts";

const MAX_OUTPUT = 100_000; // characters
const MAX_LINES = 1000;
const MAX_CHARTS = 4;
const MAX_POINTS = 1000; // in a chart

export const program = stored("playground-1", v.string(), EXAMPLES.Stream);
export const output = signal("");
export const failure = signal("");
/** The log points of each run that the program has plotted. */
export const charts = signal<Metrics[][]>([]);
export const runningProgram = signal<AbortController | undefined>(undefined);

/** The innermost line of the program in the traceback. */
export const failedLine = computed(
  () => Number([...failure.value.matchAll(/"<playground>", line (\d+)/g)].at(-1)?.[1]) || undefined,
);

let lastOffered = "";

/** Puts code in the editor. It asks first, if that would replace the user's own. */
export function offerProgram(code: string): boolean {
  const offered = [lastOffered, ...Object.values(EXAMPLES), ...Object.values(LESSONS)];
  const isOwn = program.value.trim() && !offered.includes(program.value);
  if (isOwn && !confirm("Replace your program with this example?")) return false;
  program.value = lastOffered = code;
  return true;
}

export async function runProgram(): Promise<void> {
  if (runningProgram.value) return;
  const [code, controller, allowSleep] = [program.value, new AbortController(), keepAwake()];
  const { signal } = controller;
  batch(() => {
    runningProgram.value = controller;
    output.value = failure.value = "";
    charts.value = [];
  });
  try {
    const globals = { train_files: files.value, moby_dick: await book(code) };
    const models = await chatModel(code, signal);
    const value = await runPython(code, { isolated: true, globals, models, onOutput, onPlot, signal });
    if (value !== null) onOutput(/[^\n]/.test(output.value.slice(-1)) ? `\n${value}` : value);
    announcement.value = "The program has finished";
  } catch (error) {
    failure.value = isAbort(error) ? "Stopped." : (error as Error).message.slice(-MAX_OUTPUT);
  } finally {
    runningProgram.value = undefined;
    allowSleep();
  }
}

async function book(code: string): Promise<File[] | undefined> {
  return /\bmoby_dick\b/.test(code) ? [await fetchSample("scratch")] : undefined;
}

/** The program gets a copy of its own. One that has no use for it does not wait for its download. */
async function chatModel(code: string, signal: AbortSignal): Promise<PythonOptions["models"]> {
  if (!usesChatModel(code)) return undefined;
  const { choice, model } = await ready(signal);
  if (2 * model.info.memoryBytes > comfortableMemory.value && !live.value) await unload();
  const { files, source, dtype, context, token } = choice;
  return { model: { source: files ?? source, dtype, context, token } };
}

/** Whether the code mentions `model` outside comments, and not first of all to make one of its own. */
function usesChatModel(code: string): boolean {
  const first = code.replace(/^([^"'#\n]*)#.*/gm, "$1").match(/^.*(?<![.\w-])model\b.*/m)?.[0];
  return !!first && !/^model *=(?!=)(?!.*(?<![.\w-])model\b)/.test(first);
}

function onOutput(text: string): void {
  output.value = (output.value + text).slice(-MAX_OUTPUT).split("\n").slice(-MAX_LINES).join("\n");
}

function onPlot(point: Metrics): void {
  const last = charts.value.at(-1) ?? [];
  const goesOn = (last.at(-1)?.step ?? Infinity) < point.step;
  const kept = last.length < MAX_POINTS ? last : last.filter((_, index) => index % 2 === 0);
  const all = goesOn ? [...charts.value.slice(0, -1), [...kept, point]] : [...charts.value, [point]];
  charts.value = all.slice(-MAX_CHARTS);
}
