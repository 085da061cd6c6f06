// Dictating, transcribing files, reading aloud, and the conversation that needs no hands. One at a time.

import { signal } from "@preact/signals";
import type { Model, Segment } from "../../jird.js";
import { transcriber } from "./auxiliary.ts";
import { caption, captions } from "./captions.ts";
import { answering, send } from "./conversation.ts";
import { keepAwake } from "./device.ts";
import { appendToDraft, attach, draftId } from "./draft.ts";
import { isAbort } from "./engine.ts";
import type { Message } from "./format.ts";
import { Microphone } from "./microphone.ts";
import { announcement, problem, report, toast } from "./notices.ts";
import { openAudioOutput, say } from "./playback.ts";

/** "dictation", "files", "hands-free", or the id of the reply that is read aloud. */
export const activity = signal<string | undefined>(undefined);
export const phase = signal<"preparing" | "listening" | "transcribing" | "answering" | "speaking">(
  "preparing",
);

let controller = new AbortController();
let recording = new AbortController();

const isAudio = ({ type, name }: File) =>
  /^(audio\/|video\/quicktime)/.test(type) || /\.(wav|flac|mp3|m4a|mp4|aac|ogg|opus|webm)$/i.test(name);

export const stopSpeech = () => controller.abort();
/** Ends a recording, which is then transcribed. */
export const finishRecording = () => recording.abort();
/** Whether to stop now would lose what the user has said or given. */
const hasUntranscribedAudio = () =>
  activity.value === "files" || (activity.value === "dictation" && phase.value !== "preparing");
/** For when the controls go out of sight. */
export const leaveSpeech = () => (hasUntranscribedAudio() ? finishRecording() : stopSpeech());

export function dictate(): void {
  run("dictation", "Dictation failed", (signal) =>
    withMicrophone(signal, async (microphone, model) => {
      const [recorded, guessing] = [record(microphone, signal, false), new AbortController()];
      // Without a GPU, one guess would take longer than the dictation.
      if (model.info.device === "gpu")
        caption(model, microphone.stream, AbortSignal.any([signal, guessing.signal]));
      const clip = await recorded;
      guessing.abort();
      microphone.close();
      if (!(await transcribe(model, clip, signal))) toast({ title: "No speech was heard" });
    }),
  );
}

/** Recordings are transcribed, and the rest is attached. A failure of one kind does not keep the other out. */
export function attachOrTranscribe(files: File[]): Promise<void> {
  if (files.some(isAudio)) transcribeFiles(files.filter(isAudio));
  return attach(files.filter((file) => !isAudio(file)));
}

function transcribeFiles(files: File[]): void {
  run("files", "The file was not transcribed", (signal) =>
    transcriber.use(signal, async (model) => {
      for (const file of files) {
        try {
          if (!(await transcribe(model, file, signal)))
            toast({ title: `No speech was heard in ${file.name}` });
        } catch (error) {
          if ((error as Error).name !== "RequestError") throw error;
          report(error, `${file.name} was not transcribed`);
        }
      }
    }),
  );
}

export function readAloud({ id, content }: Message): void {
  run(id, "The reply could not be read aloud", (signal, context) => speak(content, context, signal));
}

export function converse(): void {
  globalThis.speechSynthesis?.speak(new SpeechSynthesisUtterance()); // iOS lets only a tap start the first.
  run("hands-free", "Hands-free mode stopped", (signal, context) =>
    withMicrophone(signal, async (microphone, model) => {
      while (!problem.value) {
        if (!(await transcribe(model, await record(microphone, signal, true), signal)) || answering.value)
          continue;
        phase.value = "answering";
        const chat = draftId.value;
        const reply = await send();
        signal.throwIfAborted();
        if (!reply || chat !== draftId.value) return;
        if (reply.ending !== "stopped") await speak(reply.content, context, signal);
      }
    }),
  );
}

/** Does this in place of what is under way, unless that would lose words. */
async function run(
  name: string,
  failure: string,
  task: (signal: AbortSignal, context: AudioContext) => unknown,
) {
  if (hasUntranscribedAudio()) {
    toast({ title: "Wait for the transcription, or cancel it" });
    return;
  }
  stopSpeech();
  controller = new AbortController();
  const { signal } = controller;
  const context = openAudioOutput();
  [activity.value, phase.value, problem.value] = [name, "preparing", undefined];
  signal.addEventListener("abort", () => {
    [activity.value, captions.value] = [undefined, ""];
  });
  const allowSleep = keepAwake();
  try {
    await task(signal, context);
  } catch (error) {
    if (!isAbort(error)) report(error, failure);
  }
  if (controller.signal === signal) stopSpeech();
  allowSleep();
  await context.close();
}

async function withMicrophone(
  signal: AbortSignal,
  use: (microphone: Microphone, model: Model) => Promise<void>,
): Promise<void> {
  const microphone = await Microphone.open(); // A refusal then costs no download.
  signal.addEventListener("abort", () => microphone.close());
  if (signal.aborted) return microphone.close();
  await transcriber.use(signal, (model) => use(microphone, model));
}

function record(microphone: Microphone, signal: AbortSignal, untilPause: boolean): Promise<Blob> {
  signal.throwIfAborted();
  recording = new AbortController();
  phase.value = "listening";
  return microphone.record(AbortSignal.any([signal, recording.signal]), untilPause);
}

/** Adds what was said to the message, as it is transcribed. Gives whether anything was. */
async function transcribe(model: Model, audio: Blob, signal: AbortSignal): Promise<boolean> {
  signal.throwIfAborted();
  if (!audio.size && !(audio instanceof File)) return false;
  phase.value = "transcribing";
  const chat = draftId.value;
  const onSegment = ({ text }: Segment) => {
    captions.value = "";
    appendToDraft(text, " ", chat);
  };
  const { text, notices } = await model.transcribe(audio, { signal, onSegment });
  if (notices.length) {
    const name = audio instanceof File ? audio.name : "the recording";
    problem.value = { title: `A part of ${name} is missing`, detail: notices.join(" ") };
  }
  announcement.value = text;
  return !!text;
}

function speak(text: string, context: AudioContext, signal: AbortSignal): Promise<void> {
  phase.value = "preparing";
  return say(text, context, signal, () => {
    phase.value = "speaking";
  });
}
