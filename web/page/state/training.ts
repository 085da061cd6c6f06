// The run that is open. It goes on while the user looks at other views, and after a reload.

import { signal } from "@preact/signals";
import * as v from "valibot";
import {
  type Metrics,
  persist,
  type Run,
  type RunInfo,
  type TrainOptions,
  type TrainProgress,
  train,
} from "../../jird.js";
import { choice, forgetDeleted } from "./choice.ts";
import { keepAwake } from "./device.ts";
import { isAbort, unload } from "./engine.ts";
import { download } from "./files.ts";
import { announcement, attempt, problem, report } from "./notices.ts";
import { stored } from "./stored.ts";

export interface RunState {
  name: string;
  state: "preparing" | "training" | "pausing" | "idle";
  progress?: TrainProgress;
  info?: RunInfo;
  history: readonly Metrics[];
}

export const openRun = signal<RunState | undefined>(undefined);
/** Undefined until Python has listed them. */
export const runs = signal<RunInfo[] | undefined>(undefined);

/** The open run is stored for each tab, so that a second tab does not resume it too. */
const lastOpen = stored(
  "run-1",
  v.nullable(v.object({ name: v.string(), training: v.boolean() })),
  null,
  "sessionStorage",
);

/** Whether this tab was training before it was reloaded, and so resumes that run. */
export const wasTraining = !!lastOpen.value?.training;

/** The run, while it is in memory. */
let loadedRun: Run | undefined;
let controller = new AbortController();

type RunLoader = (callbacks: {
  signal: AbortSignal;
  onProgress: (progress: TrainProgress) => void;
}) => Promise<Run>;

export function startRun(files: File[], options: TrainOptions): Promise<void> {
  closeRun();
  openRun.value = { name: options.out, state: "preparing", history: [] };
  persist().catch(() => {}); // The Storage view shows the answer.
  return runTraining(options.out, (callbacks) =>
    train.start(files, { ...options, ...callbacks, resume: false }),
  );
}

/** Trains for `steps` steps, by default all that are left, and saves the model. */
export async function resumeRun(steps?: number): Promise<void> {
  const { name, state } = openRun.value ?? {};
  if (name && state === "idle") await runTraining(name, (callbacks) => train.resume(name, callbacks), steps);
}

/** Goes on from the last checkpoint at another learning rate. */
export async function resumeRunAt(lr: number): Promise<void> {
  const { name, state } = openRun.value ?? {};
  if (!name || state !== "idle") return;
  unloadRun();
  await runTraining(name, (callbacks) => train.resume(name, { lr, ...callbacks }));
}

export function pauseRun(): void {
  if (openRun.value?.state !== "training") return;
  update({ state: "pausing" });
  storeOpenRun(false);
  loadedRun?.pause();
}

/** Frees the run's memory, and cancels it if it is training. Its last checkpoint stays. */
export function unloadRun(): void {
  controller.abort();
  loadedRun?.close();
  loadedRun = undefined;
}

export function closeRun(): void {
  unloadRun();
  openRun.value = undefined;
  lastOpen.value = null;
}

/** Shows a stored run without loading it. Returns false if the user has moved on meanwhile. */
export async function showRun(name: string): Promise<boolean> {
  unloadRun();
  controller = new AbortController();
  const { signal } = controller;
  const [history] = await Promise.all([train.history(name), listRuns()]);
  if (signal.aborted) return false;
  openRun.value = { name, state: "idle", history, info: runs.value?.find((run) => run.name === name) };
  storeOpenRun(false);
  return true;
}

/** Reopens the run that this tab had open, and resumes it if it was training. */
export async function restoreRun(): Promise<void> {
  if (!lastOpen.value) return;
  const { name, training } = lastOpen.value;
  openRun.value = { name, state: "preparing", history: [] };
  try {
    if ((await showRun(name)) && training) await resumeRun();
  } catch (error) {
    if (openRun.value?.name === name) closeRun();
    report(error, "The run could not be opened");
  }
}

export async function listRuns(): Promise<void> {
  runs.value = await train.runs();
}

export const downloadRun = ({ name }: RunInfo) =>
  attempt("The model could not be downloaded", async () => {
    download(`${name}.zip`, "application/zip", await train.download(name));
  });

export const deleteRun = ({ name, source }: RunInfo) =>
  attempt("The run was not deleted", async () => {
    if (openRun.value?.name === name) closeRun();
    if (choice.value?.source === source) await unload();
    await train.remove(name);
    if (source) forgetDeleted(source);
    await listRuns();
  });

async function runTraining(name: string, loadRun: RunLoader, steps?: number): Promise<void> {
  controller = new AbortController();
  const { signal } = controller;
  problem.value = undefined;
  const allowSleep = keepAwake();
  try {
    if (!loadedRun) update({ state: "preparing", progress: undefined });
    await unload(); // The run and a model to chat with may not fit at once.
    // The run is stored as training only after this, so a run that is too large for its tab is not restarted for ever.
    const run = loadedRun ?? (await loadRun({ signal, onProgress: (progress) => update({ progress }) }));
    if (signal.aborted) return run.close();
    loadedRun = run;
    update({ state: "training", info: run.info, history: run.history });
    storeOpenRun(steps === undefined);
    const showProgress = () => update({ info: run.info, history: run.history });
    const info = await run.train({ steps, onStep: showProgress, onMetrics: showProgress, signal });
    update({ state: "idle", info, history: run.history });
    storeOpenRun(false);
    const finished = info.step === info.steps;
    announcement.value = finished ? `${name} is trained` : `Paused at step ${info.step}`;
    if (finished) unloadRun();
  } catch (error) {
    if (isAbort(error) || signal.aborted) return;
    const begun = openRun.value?.info;
    if (begun) await showRun(name).catch(closeRun);
    else closeRun();
    report(error, begun ? "Training stopped" : "Training could not start");
  } finally {
    allowSleep();
  }
}

function update(changes: Partial<RunState>): void {
  if (openRun.value) openRun.value = { ...openRun.value, ...changes };
}

function storeOpenRun(training: boolean): void {
  if (openRun.value) lastOpen.value = { name: openRun.value.name, training };
}
