// The choice of model, and its loading.

import { type LoadOptions, load, type Model, type Progress } from "../jird.js";
import { byId } from "./dom.ts";

interface Suggestion {
  name: string;
  source: string;
  note: string;
}

const list = byId<HTMLSelectElement>("model");
const otherSource = byId<HTMLInputElement>("source");
const dtypes = byId<HTMLSelectElement>("dtype");
const bar = byId<HTMLProgressElement>("progress");
const status = byId("status");
const notices = byId("notices");

let loaded: { source: string; dtype: LoadOptions["dtype"]; model: Model } | undefined;

list.onchange = () => {
  byId("other").hidden = list.value !== "";
};

export async function suggestModels(): Promise<void> {
  try {
    const suggestions: Suggestion[] = await (await fetch("models.json")).json();
    list.prepend(...suggestions.map(({ name, source, note }) => new Option(`${name} (${note})`, source)));
    list.selectedIndex = 0;
  } finally {
    list.dispatchEvent(new Event("change"));
  }
}

/** The model that the controls name, loaded if it is not the one in memory. */
export async function chosenModel(signal: AbortSignal): Promise<Model> {
  const source = list.value || otherSource.value.trim();
  const dtype = dtypes.value as LoadOptions["dtype"];
  if (!source) throw new Error("Give the Hub id or the address of a model first.");
  if (loaded?.source === source && loaded.dtype === dtype) return loaded.model;

  unload(); // Two models may not fit at once.
  status.textContent = "Starting…";
  bar.removeAttribute("value");
  bar.hidden = false;
  try {
    const model = await load(source, { dtype, signal, onProgress: showProgress });
    loaded = { source, dtype, model };
    const { info } = model;
    const facts = [info.family, info.dtype, megabytes(info.memoryBytes), `${info.context} tokens`];
    status.textContent = `Ready on ${info.deviceName}: ${facts.join(" · ")}`;
    notices.textContent = info.notices.join("\n");
    return model;
  } catch (error) {
    status.textContent = "";
    throw error;
  } finally {
    bar.hidden = true;
  }
}

export function unload(): void {
  loaded?.model.close();
  loaded = undefined;
  status.textContent = notices.textContent = "";
}

function showProgress({ phase, loaded, total }: Progress): void {
  if (phase === "weights" && total > 0) {
    status.textContent = `Loading weights: ${megabytes(loaded)} of ${megabytes(total)}`;
    bar.value = loaded / total;
  } else {
    status.textContent = phase === "compile" ? "Compiling…" : "Reading the model's files…";
    bar.removeAttribute("value");
  }
}

function megabytes(bytes: number): string {
  return `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
}
