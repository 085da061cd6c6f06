// The controls for talking and listening.

import type { Signal } from "@preact/signals";
import { AudioLines, Check, Mic, Volume2, VolumeX } from "lucide-preact";
import { useEffect } from "preact/hooks";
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
import {
  codecSource,
  fetching,
  LISTENERS,
  listenerSource,
  offer,
  SPEAKERS,
  speakerSource,
} from "../state/speech-models.ts";
import { bytes } from "../state/words.ts";
import { Button, Dialog, Field, IconButton } from "./controls.tsx";

const PHASES = {
  preparing: "Getting ready…",
  listening: "Listening…",
  transcribing: "Writing it down…",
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
  const load = fetching.value;
  const weights = load?.phase === "weights" && load.total > 0;
  const amount = weights ? `: ${bytes(load.loaded)} of ${bytes(load.total)}` : "…";
  return (
    <div id="speech" class="row">
      <small role="status" aria-live={load ? "off" : "polite"} class="clipped">
        {load ? `Loading ${load.source}${amount}` : PHASES[phase.value]}
      </small>
      {weights && <progress aria-label="Loading the speech model" value={load.loaded / load.total} />}
      {phase.value === "listening" && <meter aria-label="Microphone level" value={level} />}
      <Button class="quiet" onClick={stopSpeech}>
        Cancel
      </Button>
      <Offer />
    </div>
  );
}

function Offer() {
  if (!offer.value) return null;
  const { source, answer } = offer.value;
  return (
    <Dialog title="Download a speech model?" onClose={() => answer(false)}>
      <p>
        <strong>{source}</strong> is {bytes(offer.value.bytes)}. It is fetched once and runs on this device,
        so nothing that is said leaves it. You can choose another under Models.
      </p>
      <Button class="primary" onClick={() => answer(true)}>
        Download
      </Button>
    </Dialog>
  );
}

/** For the Models view. */
export function SpeechModels() {
  return (
    <section class="card stack" aria-label="Speech">
      <h2>Speech</h2>
      <SourceField
        label="Model that listens"
        source={listenerSource}
        usual={LISTENERS[0]}
        known={LISTENERS}
      />
      <SourceField
        label="Model that speaks"
        source={speakerSource}
        usual="The browser's voice"
        known={SPEAKERS}
      />
      {speakerSource.value && (
        <SourceField label="Its codec" source={codecSource} usual="The usual one" known={[]} />
      )}
      <small>Each is fetched when it is first used, after you have seen its size.</small>
    </section>
  );
}

interface SourceProps {
  label: string;
  source: Signal<string>;
  usual: string;
  known: readonly string[];
}

function SourceField({ label, source, usual, known }: SourceProps) {
  return (
    <Field label={label}>
      {(id) => (
        <>
          <input
            id={id}
            list={`${id}-known`}
            placeholder={usual}
            autocapitalize="off"
            spellcheck={false}
            value={source.value}
            onInput={({ currentTarget }) => {
              source.value = currentTarget.value.trim();
            }}
          />
          <datalist id={`${id}-known`}>
            {known.map((each) => (
              <option key={each} value={each} />
            ))}
          </datalist>
        </>
      )}
    </Field>
  );
}
