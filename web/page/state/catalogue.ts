// The models on offer, those saved on this device, and the one that is chosen.

import { computed, signal } from "@preact/signals";
import * as v from "valibot";
import { type CachedModel, cachedModels } from "../../jird.js";
import { DEVICE_KINDS, deviceKind, probeDevice } from "./device.ts";
import { report } from "./notices.ts";
import { stored } from "./stored.ts";

export const DTYPES = ["auto", "q4", "q8", "f16", "f32"] as const;

const Entry = v.object({
  name: v.string(),
  source: v.string(),
  note: v.optional(v.string()),
  licence: v.optional(v.string()),
  downloadBytes: v.optional(v.number()),
  memoryBytes: v.optional(v.number()),
  recommendedFor: v.optional(v.array(v.picklist(DEVICE_KINDS))),
});
export type Entry = v.InferOutput<typeof Entry>;

/** What is kept of a choice. A token is left out on purpose. */
export const Remembered = v.object({
  source: v.string(),
  dtype: v.optional(v.picklist(DTYPES)),
  context: v.optional(v.number()),
});

export interface Choice extends v.InferOutput<typeof Remembered> {
  /** Picked from disk. `source` is then only a label. */
  files?: File[];
  token?: string;
  refresh?: boolean;
}

export const catalogue = signal<Entry[]>([]);
/** Undefined until Python has listed them. */
export const saved = signal<CachedModel[] | undefined>(undefined);
export const lastUsed = stored("model", v.nullable(Remembered), null);

export const linked = new URLSearchParams(location.search).get("model")?.trim();
export const picked = signal<Choice | undefined>(linked ? { source: linked } : undefined);

export const recommended = computed(() => {
  const kind = deviceKind.value;
  if (!kind) return undefined;
  return catalogue.value.find((entry) => entry.recommendedFor?.includes(kind)) ?? catalogue.value[0];
});

/** The model that the next message goes to. */
export const choice = computed((): Choice | undefined => {
  const first = recommended.value && { source: recommended.value.source };
  // A site that brings a model of its own is there to show that one.
  return picked.value ?? (first?.source.startsWith(".") ? first : (lastUsed.value ?? first));
});

export const catalogueRead = Promise.all([readCatalogue(), probeDevice()]);

async function readCatalogue(): Promise<void> {
  try {
    catalogue.value = v.parse(v.array(Entry), await (await fetch("models.json")).json());
  } catch (error) {
    report(error, "The list of models in models.json could not be read");
  }
}

export async function listSaved(): Promise<void> {
  saved.value = await cachedModels();
}

/** The cache knows a folder by its absolute address. */
const absolute = (source: string) =>
  /^[./]/.test(source) ? (URL.parse(source, document.baseURI)?.href ?? source) : source;

export const sameSource = (a: string, b: string) => absolute(a) === absolute(b);

export function savedCopy(source: string): CachedModel | undefined {
  const copies = saved.value?.filter(
    (each) => sameSource(each.source, source) && !each.dtype.endsWith("vision"),
  );
  return copies?.find((each) => each.complete) ?? copies?.[0];
}

export function describe(source: string): Entry {
  const listed = catalogue.value.find((entry) => sameSource(entry.source, source));
  if (source.startsWith("trained:")) {
    return { source, name: source.replace("trained:", ""), note: "Trained on this device." };
  }
  const name = source
    .replace(/^picked:|\?.*/g, "")
    .split("/")
    .findLast(Boolean);
  return listed ?? { source, name: name ?? source };
}

export function filesChoice(files: File[]): Choice {
  const folder = files[0]?.webkitRelativePath.split("/")[0];
  const largest = files.reduce((a, b) => (b.size > a.size ? b : a));
  return { source: `picked:${folder || largest.name}`, files };
}
