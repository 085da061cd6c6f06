// One run: how far it is, its controls, its curves and what it writes.

import { useSignal } from "@preact/signals";
import {
  ArrowLeft,
  Download,
  MessageCircle,
  Pause,
  Play,
  Save,
  ScanSearch,
  StepForward,
  X,
} from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import type { Metrics, RunInfo } from "../../../jird.js";
import { startModel } from "../../state/engine.ts";
import { NOT_BEGUN } from "../../state/progress.ts";
import { go } from "../../state/route.ts";
import {
  closeRun,
  downloadRun,
  pauseRun,
  type RunState,
  resumeRun,
  resumeRunAt,
  unloadRun,
} from "../../state/training.ts";
import { bytes, duration, facts, number } from "../../state/words.ts";
import { Banner } from "../Banners.tsx";
import { Button, Facts } from "../controls.tsx";
import { occupied } from "../ModelCard.tsx";
import { loadStatus } from "../ModelStatus.tsx";
import { LossChart } from "./LossChart.tsx";
import { kindOf, stepsOf } from "./wording.ts";

export function OpenRun({ run }: { run: RunState }) {
  const { name, state, info, history } = run;
  // The button that led here is gone, and may have been far down the page.
  const heading = useRef<HTMLHeadingElement>(null);
  useEffect(() => {
    heading.current?.focus();
    heading.current?.closest(".scroller")?.scrollTo(0, 0);
  }, []);
  const last = history.at(-1);
  const step = info?.step ?? 0;
  const finished = state === "idle" && step === info?.steps;
  const fraction = state === "preparing" || !info ? undefined : step / info.steps;
  return (
    <>
      <section class="card stack run" aria-label="Run">
        <div class="top">
          <div>
            <h2 ref={heading} tabIndex={-1}>
              {name}
            </h2>
            <small>{info ? kindOf(info) : "Getting ready"}</small>
          </div>
          <Button class="quiet" icon={state === "idle" ? ArrowLeft : X} onClick={closeRun}>
            {state === "idle" ? "All runs" : "Cancel"}
          </Button>
        </div>
        <progress key={fraction === undefined} aria-label="Training" value={fraction} />
        <small id="run-status">{status(run)}</small>
        <div class="row">
          {state !== "preparing" && !finished && <Controls state={state} />}
          {state === "idle" && info && <ModelActions info={info} first={finished} />}
        </div>
      </section>
      {state === "idle" && !!info?.advisedLr && <Diverged rate={info.advisedLr} step={step} />}
      {info?.notices.map((notice) => (
        <Banner key={notice} title="" detail={notice} />
      ))}
      <section class="card stack" aria-label="Loss">
        <h2>Loss</h2>
        <p>How much the next token surprises the model. Validation uses text that it never trains on.</p>
        <LossChart history={history} steps={info?.steps ?? 1} />
      </section>
      <Samples history={history} />
      {last && (
        <section class="card stack figures many" aria-label="Metrics">
          <h2>Metrics at step {number(last.step)}</h2>
          <Facts rows={figures(last)} />
        </section>
      )}
    </>
  );
}

function Diverged({ rate, step }: { rate: number; step: number }) {
  return (
    <Banner
      title="This run diverged"
      detail={`Its learning rate was too high. It can go on from step ${number(step)} at a lower one.`}
      action={{ label: `Resume at ${rate}`, run: () => void (occupied.value || resumeRunAt(rate)) }}
    />
  );
}

/** Each button keeps its place, and so the focus, as the run starts and stops. */
function Controls({ state }: Pick<RunState, "state">) {
  const idle = state === "idle";
  const train = (steps?: number) => !occupied.value && resumeRun(steps);
  return (
    <>
      <Button
        class="primary"
        icon={idle ? Play : Pause}
        aria-disabled={state === "pausing" || (idle && occupied.value)}
        onClick={() => (idle ? train() : pauseRun())}
      >
        {idle ? "Resume" : "Pause"}
      </Button>
      <Button icon={StepForward} aria-disabled={!idle || occupied.value} onClick={() => train(1)}>
        Step
      </Button>
    </>
  );
}

/** The saved model, unless the run was cut off with a checkpoint that is newer. */
const currentSource = ({ source, savedStep, step }: RunInfo) => ((savedStep ?? 0) < step ? null : source);

function ModelActions({ info, first }: { info: RunInfo; first: boolean }) {
  const source = currentSource(info);
  if (!source) {
    return info.step ? (
      <Button class={first ? "primary" : ""} icon={Save} disabled={occupied} onClick={() => resumeRun(0)}>
        Save the model
      </Button>
    ) : null;
  }
  const use = (view: string) => () => {
    unloadRun();
    startModel({ source });
    go(view);
  };
  return (
    <>
      <Button class={first ? "primary" : ""} icon={MessageCircle} disabled={occupied} onClick={use("#/")}>
        Chat
      </Button>
      <Button icon={ScanSearch} disabled={occupied} onClick={use("#/inspect")}>
        Inspect
      </Button>
      <Button icon={Download} onClick={() => downloadRun(info)}>
        Download
      </Button>
    </>
  );
}

function status({ state, progress, info }: RunState): string {
  if (state === "preparing" || !info) return loadStatus(progress ?? NOT_BEGUN);
  const [steps, left] = [stepsOf(info), info.secondsLeft];
  if (state === "training") return facts(steps, left && `${duration(left)} left`);
  if (state === "pausing") return facts(steps, "Saving…");
  const saved = currentSource(info) && "Saved on this device";
  return facts(info.step < info.steps ? "Paused" : "Finished", steps, saved);
}

function figures(metrics: Metrics) {
  return {
    Perplexity: metrics.perplexity.toLocaleString("en", { maximumSignificantDigits: 3 }),
    Accuracy: `${(100 * metrics.accuracy).toFixed(1)}%`,
    "Gradient norm": metrics.gradientNorm.toFixed(2),
    "Learning rate": metrics.learningRate.toExponential(1),
    "Tokens a second": number(Math.round(metrics.tokensPerSecond)),
    Memory: bytes(metrics.memoryBytes),
  };
}

function Samples({ history }: Pick<RunState, "history">) {
  const chosen = useSignal<number | undefined>(undefined); // Otherwise it follows the newest.
  const all = history.filter(({ sample }) => sample !== null);
  const index = Math.min(chosen.value ?? Infinity, all.length - 1);
  const current = all[index];
  if (!current) return null;
  return (
    <section class="card stack" aria-label="Sample">
      <h2>Sample at step {number(current.step)}</h2>
      <blockquote class="excerpt whole" dir="auto">
        {current.sample}
      </blockquote>
      {all.length > 1 && (
        <label class="slider">
          <small>Earlier steps</small>
          <input
            type="range"
            aria-valuetext={`Step ${current.step}`}
            max={all.length - 1}
            value={index}
            onInput={({ currentTarget: { valueAsNumber } }) => {
              chosen.value = valueAsNumber < all.length - 1 ? valueAsNumber : undefined;
            }}
          />
        </label>
      )}
    </section>
  );
}
