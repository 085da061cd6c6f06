// Training: a new run and the stored ones, or the run that is open.

import { useSignal } from "@preact/signals";
import { Trash2 } from "lucide-preact";
import { useEffect } from "preact/hooks";
import type { RunInfo } from "../../../jird.js";
import { addFiles, credit, type Flow, flow, setFiles } from "../../state/dataset.ts";
import { attempt, report } from "../../state/notices.ts";
import { closeRun, deleteRun, listRuns, openRun, runs, showRun } from "../../state/training.ts";
import { bytes, facts } from "../../state/words.ts";
import { Button, Dialog, IconButton } from "../controls.tsx";
import { Segments } from "../Segments.tsx";
import { NoWebGpu } from "../Welcome.tsx";
import { Data } from "./Data.tsx";
import { OpenRun } from "./OpenRun.tsx";
import { Plan } from "./Plan.tsx";
import { dateOf, kindOf, lossOf, RUN_DELETED, stepsOf } from "./wording.ts";

const LEADS = {
  scratch: "Teach a new model to write like your text. It learns here, and your files stay on this device.",
  tune: "Teach an existing model your facts or your tone. It learns here, and your files stay on this device.",
};

export function TrainView() {
  if (openRun.value) return <OpenRun run={openRun.value} />;
  const choose = (chosen: Flow) => {
    flow.value = chosen;
    if (credit.value) setFiles([]); // Each flow has its own sample.
  };
  return (
    <>
      <Segments
        legend="What to train"
        choices={{ scratch: "From scratch", tune: "Fine-tune" }}
        value={flow.value}
        onChange={choose}
      />
      <p class="lead">{LEADS[flow.value]}</p>
      <NoWebGpu />
      <Data />
      <Plan key={flow.value} />
      <Runs />
    </>
  );
}

export const dropData = {
  hint: "Drop files to train on",
  receive(files: File[]) {
    if (openRun.value && openRun.value.state !== "idle") {
      throw new Error("A run is training. Pause it, then drop the files again.");
    }
    closeRun();
    return addFiles(files);
  },
};

/** How far a run is, while the user looks at other views. */
export function TrainBadge() {
  const { state, info } = openRun.value ?? {};
  if (state !== "training" || !info) return null;
  return (
    <span class="badge accent" aria-hidden="true">
      {Math.floor((100 * info.step) / info.steps)}%
    </span>
  );
}

function Runs() {
  const deleting = useSignal<RunInfo | undefined>(undefined);
  const askToDelete = (run?: RunInfo) => () => {
    deleting.value = run;
  };
  useEffect(() => {
    listRuns().catch((error) => report(error, "The runs could not be listed"));
  }, []);
  const target = deleting.value;
  if (!runs.value?.length) return null;
  return (
    <section class="card stack" aria-label="Your runs">
      <h2>Your runs</h2>
      <ul class="list">
        {runs.value.map((run) => (
          <li key={run.name}>
            <div class="about">
              <strong>{run.name}</strong>
              <small>{facts(kindOf(run), stepsOf(run), lossOf(run))}</small>
              <small>{facts(dateOf(run), run.data, bytes(run.nbytes))}</small>
            </div>
            <Button
              aria-label={`Open ${run.name}`}
              onClick={() => attempt("The run could not be opened", () => showRun(run.name))}
            >
              Open
            </Button>
            <IconButton icon={Trash2} label={`Delete ${run.name}`} onClick={askToDelete(run)} />
          </li>
        ))}
      </ul>
      {target && (
        <Dialog title={`Delete ${target.name}?`} onClose={askToDelete()}>
          <p>
            This frees {bytes(target.nbytes)}. {RUN_DELETED}
          </p>
          <Button class="danger" icon={Trash2} onClick={() => deleteRun(target).finally(askToDelete())}>
            Delete
          </Button>
        </Dialog>
      )}
    </section>
  );
}
