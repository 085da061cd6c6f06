// The controls for talking and listening.

import type { Signal } from "@preact/signals";
import { AudioLines, Check, Mic, Volume2, VolumeX } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { codec, synthesizer, transcriber } from "../state/auxiliary.ts";
import { captions } from "../state/captions.ts";
import type { Message } from "../state/format.ts";
import { level } from "../state/microphone.ts";
import {
  activity,
  converse,
  dictate,
  finishRecording,
  leaveSpeech,
  phase,
  readAloud,
  stopSpeech,
} from "../state/speech.ts";
import { Button, Field, IconButton } from "./controls.tsx";
import { loadStatus } from "./ModelStatus.tsx";

const PHASES = {
  preparing: "Getting ready…",
  listening: "Listening…",
  transcribing: "Transcribing…",
  answering: "Answering…",
  speaking: "Speaking…",
};

/** For the composer's row. */
export function SpeechButtons() {
  const dictating = activity.value === "dictation";
  const recording = dictating && phase.value === "listening";
  const handsFree = activity.value === "hands-free";
  return (
    <>
      <IconButton
        class="speech"
        icon={recording ? Check : Mic}
        label={recording ? "Finish dictating" : "Dictate"}
        data-on={dictating}
        onClick={recording ? finishRecording : dictate}
      />
      <IconButton
        id="hands-free"
        class="speech"
        icon={AudioLines}
        label="Hands-free"
        data-on={handsFree}
        aria-pressed={handsFree}
        onClick={handsFree ? stopSpeech : converse}
      />
    </>
  );
}

export function ReadAloud({ message }: { message: Message }) {
  return activity.value === message.id ? (
    <IconButton class="speech" data-on icon={VolumeX} label="Stop reading" onClick={stopSpeech} />
  ) : (
    <IconButton icon={Volume2} label="Read aloud" onClick={() => readAloud(message)} />
  );
}

/** What is under way. The microphone is never left on where this cannot be seen. */
export function SpeechStatus() {
  useEffect(() => leaveSpeech, []);
  if (!activity.value) return null;
  const load = transcriber.progress.value ?? synthesizer.progress.value;
  return (
    <div id="speech" class="row">
      <small role="status" aria-live={load ? "off" : "polite"} class="clipped">
        {load ? loadStatus(load) : PHASES[phase.value]}
      </small>
      {!!load?.total && <progress aria-label="Loading the speech model" value={load.loaded / load.total} />}
      {phase.value === "listening" && <meter aria-label="Microphone level" value={level} />}
      <Button class="quiet" onClick={stopSpeech}>
        Cancel
      </Button>
    </div>
  );
}

/** The words of a dictation so far. A screen reader is told only the final ones. */
export function Captions() {
  if (!captions.value) return null;
  return (
    <small id="captions" dir="auto">
      <span>{captions.value}</span>
    </small>
  );
}

/** For the Models view. */
export function SpeechModels() {
  return (
    <section class="card stack" aria-label="Speech">
      <h2>Speech</h2>
      <SourceField label="Speech recognition model" {...transcriber.role} />
      <SourceField label="Speech synthesis model" {...synthesizer.role} usual="The browser's voice" />
      {synthesizer.source.value && <SourceField label="Audio codec" setting={codec} usual="The usual one" />}
      <small>Each is fetched when it is first used, after you have seen its size.</small>
    </section>
  );
}

interface SourceProps {
  label: string;
  setting: Signal<string>;
  usual?: string;
  suggestions?: string[];
}

function SourceField({ label, setting, usual, suggestions = [] }: SourceProps) {
  return (
    <Field label={label}>
      {(id) => (
        <>
          <input
            id={id}
            list={`${id}-suggestions`}
            placeholder={usual}
            autocapitalize="off"
            spellcheck={false}
            value={setting.value}
            onInput={({ currentTarget }) => {
              setting.value = currentTarget.value.trim();
            }}
          />
          <datalist id={`${id}-suggestions`}>
            {suggestions.map((each) => (
              <option key={each} value={each} />
            ))}
          </datalist>
        </>
      )}
    </Field>
  );
}
