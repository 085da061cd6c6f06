// The models that hear and speak. They stand beside the chat's, and are fetched at their first use.

import { signal } from "@preact/signals";
import * as v from "valibot";
import { estimate, type LoadOptions, load, type Model, type Progress } from "../../jird.js";
import { listSaved } from "./catalogue.ts";
import { stored } from "./stored.ts";

export const LISTENERS = ["openai/whisper-tiny", "openai/whisper-base", "openai/whisper-small"] as const;
export const SPEAKERS = ["nineninesix/kani-tts-2-en"];

/** Empty means the first of LISTENERS. */
export const listenerSource = stored("listener", v.string(), "");
/** Empty means one of the browser's voices. */
export const speakerSource = stored("speaker", v.string(), "");
/** Empty means the speaker's usual codec. */
export const codecSource = stored("codec", v.string(), "");

/** A download that waits for the user's word. */
export const offer = signal<{ source: string; bytes: number; answer: (yes: boolean) => void } | undefined>();
export const fetching = signal<(Progress & { source: string }) | undefined>();

async function agree(source: string, bytes: number, signal: AbortSignal): Promise<void> {
  const yes = await new Promise<boolean>((answer) => {
    offer.value = { source, bytes, answer };
    signal.addEventListener("abort", () => answer(false));
  });
  offer.value = undefined;
  if (!yes) throw new DOMException("The download was declined.", "AbortError");
}

/** Keeps one model in memory, for as long as the settings name it and it works. */
function keeper(choice: () => [source: string, options: LoadOptions]) {
  let kept: { key: string; model: Model } | undefined;
  const forget = () => {
    kept?.model.close();
    kept = undefined;
  };
  const open = async (signal: AbortSignal) => {
    const [source, options] = choice();
    const key = JSON.stringify([source, options]);
    if (kept?.key === key) return kept.model;
    forget();
    const { downloadBytes } = await estimate(source, { ...options, signal });
    if (downloadBytes) await agree(source, downloadBytes, signal);
    const onProgress = (progress: Progress) => {
      fetching.value = { ...progress, source };
    };
    try {
      kept = { key, model: await load(source, { ...options, signal, onProgress }) };
      return kept.model;
    } finally {
      fetching.value = undefined;
      listSaved().catch(() => {}); // It fails only with the worker, which the load has reported.
    }
  };
  return async <Result>(signal: AbortSignal, use: (model: Model) => Promise<Result>) => {
    try {
      return await use(await open(signal));
    } catch (error) {
      // After these the device or the worker may be gone.
      if (["DeviceError", "JirdError"].includes((error as Error).name)) forget();
      throw error;
    }
  };
}

export const withListener = keeper(() => [listenerSource.value || LISTENERS[0], {}]);
export const withSpeaker = keeper(() => [speakerSource.value, { codec: codecSource.value || undefined }]);
