// A load under way or cancelled, and the loaded model's notices.

import { signal } from "@preact/signals";
import { X } from "lucide-preact";
import type { ModelInfo } from "../../jird.js";
import { benchmarking } from "../state/benchmark.ts";
import { describe } from "../state/catalogue.ts";
import { cancelLoad, loading, paused, running, startModel } from "../state/engine.ts";
import type { Paced } from "../state/progress.ts";
import { bytes, duration, facts } from "../state/words.ts";
import { Banner } from "./Banners.tsx";
import { Button, IconButton } from "./controls.tsx";

const PHASES = {
  python: "Starting Python",
  data: "Reading the data",
  files: "Reading the model's files",
  weights: "Loading weights",
  compile: "Compiling",
  prefill: "Reading the prompt",
};

const dismissed = signal("");

export function ModelStatus() {
  if (loading.value || paused.value) return <Progress />;
  const notices = running.value && noticesOf(running.value.model.info);
  if (!notices || notices === dismissed.value) return null;
  return (
    <div id="notices">
      <Banner
        title=""
        detail={notices}
        onDismiss={() => {
          dismissed.value = notices;
        }}
      />
    </div>
  );
}

const TEXT_ONLY =
  "This model only continues text. It was not taught to chat, so give it the beginning of what you want.";

function noticesOf({ notices, chat }: ModelInfo): string {
  // The app applies `info.sampling` itself, so the notice about it is for other callers.
  const own = notices.filter((notice) => !notice.includes("info.sampling"));
  return (chat ? own : [TEXT_ONLY, ...own]).join("\n");
}

function dismissPaused(): void {
  paused.value = undefined;
}

export function Progress() {
  const state = loading.value ?? paused.value;
  if (!state) return null;
  const { choice, phase, loaded, total } = state;
  const measuring = benchmarking.value && phase === "compile";
  const fraction = phase === "weights" && total ? loaded / total : loading.value ? undefined : 0;
  const active = measuring ? "Measuring…" : loadStatus(state);
  return (
    <div class="card progress">
      <div>
        <strong class="clipped">{describe(choice.source).name}</strong>
        <progress key={fraction === undefined} aria-label="Loading" value={fraction} />
        <small id="status">{loading.value ? active : facts("Paused", amount(state))}</small>
      </div>
      {loading.value ? (
        <Button onClick={() => (benchmarking.value ? benchmarking.value.abort() : cancelLoad())}>
          Cancel
        </Button>
      ) : (
        <>
          <Button onClick={() => startModel(choice)}>Resume</Button>
          <IconButton icon={X} label="Dismiss" onClick={dismissPaused} />
        </>
      )}
    </div>
  );
}

type Reported = Omit<Paced, "phase"> & { phase?: keyof typeof PHASES };

/** Only the weights phase counts bytes. */
const amount = ({ phase, loaded, total }: Reported) =>
  phase === "weights" && total && `${bytes(loaded)} of ${bytes(total)}`;

/** The progress of any load, in words. */
export function loadStatus(state: Reported): string {
  if (state.stalled) return arrived(state);
  if (!state.phase) return "Getting ready…";
  if (state.phase === "data" && state.total)
    return `${PHASES.data}: ${Math.floor((100 * state.loaded) / state.total)}%`;
  return amount(state) ? `${PHASES[state.phase]}: ${arrived(state)}` : `${PHASES[state.phase]}…`;
}

/** How much has arrived, and how fast, or else why nothing is arriving. */
export function arrived(state: Reported): string {
  const { loaded, total, rate, stalled, waitSeconds } = state;
  if (stalled === "retry") return facts("The download was interrupted. Retrying…", amount(state));
  if (stalled) {
    const wait = waitSeconds ? `Waiting up to ${duration(waitSeconds)}` : "Waiting";
    return facts(`The server limits how often it is asked. ${wait}…`, amount(state));
  }
  return facts(amount(state), rate && facts(`${bytes(rate)}/s`, `${duration((total - loaded) / rate)} left`));
}
