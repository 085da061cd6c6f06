// A load under way or cancelled, and what the loaded model has to say about itself.

import { signal } from "@preact/signals";
import { benchmarking } from "../state/benchmark.ts";
import { describe } from "../state/catalogue.ts";
import { cancelLoad, loading, type Paced, paused, running, startModel } from "../state/engine.ts";
import { bytes, duration, facts } from "../state/words.ts";
import { Banner } from "./Banners.tsx";
import { Button } from "./controls.tsx";

const PHASES = {
  python: "Starting Python",
  files: "Reading the model's files",
  weights: "Loading weights",
  compile: "Compiling",
};

const dismissed = signal("");

export function ModelStatus() {
  const notices = running.value?.model.info.notices.join("\n");
  if (loading.value || paused.value) return <Progress />;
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

export function Progress() {
  const state = loading.value ?? paused.value;
  if (!state) return null;
  const { choice, phase, loaded, total } = state;
  const measuring = benchmarking.value && phase === "compile";
  const share = phase === "weights" && total ? loaded / total : loading.value ? undefined : 0;
  const status = !loading.value ? facts("Paused", amount(state)) : measuring ? "Measuring…" : doing(state);
  return (
    <div class="card progress">
      <div>
        <strong class="clipped">{describe(choice.source).name}</strong>
        <progress key={share === undefined} aria-label="Loading" value={share} />
        <small id="status">{status}</small>
      </div>
      {loading.value ? (
        <Button onClick={() => (benchmarking.value ? benchmarking.value.abort() : cancelLoad())}>
          Cancel
        </Button>
      ) : (
        <Button onClick={() => startModel(choice)}>Resume</Button>
      )}
    </div>
  );
}

const amount = ({ loaded, total }: Paced) => total && `${bytes(loaded)} of ${bytes(total)}`;

const doing = (state: Paced) =>
  state.phase === "weights" && state.total
    ? `${PHASES.weights}: ${arrived(state)}`
    : `${PHASES[state.phase]}…`;

/** How much of the weights has come, and how fast. */
export function arrived(state: Paced): string {
  const { loaded, total, rate } = state;
  const pace = rate && facts(`${bytes(rate)}/s`, `${duration((total - loaded) / rate)} left`);
  return facts(amount(state), pace);
}
