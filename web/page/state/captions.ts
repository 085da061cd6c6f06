// The words of a dictation while the person is still speaking. The whole recording has the last word.

import { signal } from "@preact/signals";
import type { Model } from "../../jird.js";

const INTERVAL = 700; // milliseconds between one guess and the next
/** The speech that each guess covers starts afresh after this, so that guesses do not grow slower. */
const STRETCH = 20_000;

/** What has been heard so far. Its end may still change. */
export const captions = signal("");

/** Guesses until `signal` aborts. */
export async function caption(model: Model, stream: MediaStream, signal: AbortSignal): Promise<void> {
  let [stretch, settled] = [new Stretch(stream), ""];
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL));
    if (signal.aborted || !stream.active) break;
    const [current, full] = [stretch, performance.now() - stretch.start > STRETCH];
    if (full) stretch = new Stretch(stream);
    const audio = await current.soFar();
    if (full) current.stop();
    // A file's first bytes may hold no sound yet. A failure that lasts is reported for the whole recording.
    const guess = await model.transcribe(audio, { signal }).catch(() => undefined);
    if (guess?.text && !signal.aborted) captions.value = `${settled} ${guess.text}`.trim();
    if (full) settled = captions.value;
  }
  stretch.stop();
}

/** A recording that can be read as it grows. */
class Stretch {
  readonly start = performance.now();
  #recorder: MediaRecorder;
  #parts: Blob[] = [];

  constructor(stream: MediaStream) {
    this.#recorder = new MediaRecorder(stream);
    this.#recorder.start();
  }

  soFar(): Promise<Blob> {
    return new Promise((resolve) => {
      this.#recorder.ondataavailable = ({ data }) => {
        this.#parts.push(data);
        resolve(new Blob(this.#parts));
      };
      this.#recorder.requestData();
    });
  }

  stop(): void {
    this.#recorder.stop();
  }
}
