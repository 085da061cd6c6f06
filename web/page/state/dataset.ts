// The training data of the next run.

import { computed, signal } from "@preact/signals";
import { type DataFile, train } from "../../jird.js";
import { isAbort } from "./engine.ts";
import { attempt, report } from "./notices.ts";

export const SAMPLES = {
  scratch: {
    file: "moby-dick.txt",
    label: "Use Moby-Dick",
    credit: "Chapters 1 to 45 of Moby-Dick, by Herman Melville (1851). Public domain.",
  },
  tune: {
    file: "zembrovia.jsonl",
    label: "Use sample chats",
    credit: "Model-written chats about an invented country. Afterwards, ask for the capital of Zembrovia.",
  },
};

export type Flow = keyof typeof SAMPLES;

export const flow = signal<Flow>("scratch");
export const files = signal<File[]>([]);
export const credit = signal("");
/** By the name of a file: the column of its text, or those of its questions and answers. */
export const columns = signal<Record<string, string[]>>({});
/** What Python finds in the files. Undefined while it reads them. */
export const described = signal<DataFile[] | undefined>([]);
export const blocking = computed(() => described.value?.filter((file) => file.problem) ?? []);
export const usable = computed(
  () => !!described.value?.some((file) => file.characters) && !blocking.value.length,
);

let reading: AbortController | undefined;

const path = (file: File) => file.webkitRelativePath || file.name;
const holds = (file: File, name: string) => `${name}/`.startsWith(`${path(file)}/`);

function keepColumnsOf(kept: File[]): void {
  const chosen = Object.entries(columns.value);
  columns.value = Object.fromEntries(chosen.filter(([name]) => kept.some((file) => holds(file, name))));
}

/** Adds to the user's files, or replaces a sample. */
export function addFiles(added: File[]): Promise<void> {
  const names = new Set(added.map(path));
  const kept = credit.value ? [] : files.value.filter((file) => !names.has(path(file)));
  keepColumnsOf(kept);
  return setFiles([...kept, ...added]);
}

/** `name` may be that of a file inside an archive, which takes the whole archive away. */
export function removeFile(name: string): Promise<void> {
  return setFiles(files.value.filter((file) => !holds(file, name)));
}

export async function fetchSample(kind: Flow): Promise<File> {
  const { file } = SAMPLES[kind];
  const response = await fetch(`extras/samples/${file}`);
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}.`);
  return new File([await response.blob()], file);
}

export function loadSample(): Promise<void> {
  const kind = flow.value;
  return attempt("The sample could not be fetched", async () => {
    await setFiles([await fetchSample(kind)], SAMPLES[kind].credit);
  });
}

export function setFiles(all: File[], source = ""): Promise<void> {
  files.value = all;
  credit.value = source;
  keepColumnsOf(all);
  described.value = all.length ? undefined : [];
  return describeFiles();
}

/** With no columns, Python finds them. */
export function chooseColumns(name: string, chosen: string[]): Promise<void> {
  const { [name]: _, ...others } = columns.value;
  columns.value = chosen.length ? { ...others, [name]: chosen } : others;
  return describeFiles();
}

export const columnChoice = () => (Object.keys(columns.value).length ? columns.value : undefined);

async function describeFiles(): Promise<void> {
  reading?.abort();
  reading = new AbortController();
  if (!files.value.length) return;
  try {
    described.value = await train.describe(files.value, {
      column: columnChoice(),
      signal: reading.signal,
    });
  } catch (error) {
    if (isAbort(error)) return;
    report(error, "The files could not be read");
    await setFiles([]);
  }
}
