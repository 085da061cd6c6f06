// A playground: the user's own Python, with the chat's model or a model of their own.

import { Play, Square } from "lucide-preact";
import { describe } from "../state/catalogue.ts";
import { choice, downloadNote } from "../state/choice.ts";
import { EXAMPLES, LESSONS } from "../state/examples.ts";
import {
  charts,
  failedLine,
  failure,
  offerProgram,
  output,
  program,
  runningProgram,
  runProgram,
} from "../state/playground.ts";
import { CodeEditor } from "./CodeEditor.tsx";
import { Button } from "./controls.tsx";
import { occupied } from "./ModelCard.tsx";
import { Progress } from "./ModelStatus.tsx";
import { LossChart } from "./train/LossChart.tsx";

export function PythonView() {
  const chosen = choice.value;
  return (
    <>
      <section class="card stack playground" aria-label="Playground">
        <h2>Playground</h2>
        <p>
          Python runs on this device, with NumPy, <code>micropip</code> and <code>await</code>.{" "}
          {chosen && (
            <>
              <code>model</code> is {describe(chosen.source).name}. {downloadNote(chosen)}
            </>
          )}
        </p>
        <div>
          <Examples title="Use the model" programs={EXAMPLES} />
          <Examples title="Write your own" programs={LESSONS} />
        </div>
        <CodeEditor label="Program" code={program} line={failedLine} onKeyDown={onKeyDown} />
        <Progress />
        <div class="row">
          {runningProgram.value ? (
            <Button icon={Square} onClick={() => runningProgram.value?.abort()}>
              Stop
            </Button>
          ) : (
            <Button class="primary" icon={Play} disabled={occupied} onClick={runProgram}>
              Run
            </Button>
          )}
          {runningProgram.value && <small>Running…</small>}
        </div>
      </section>
      <Output />
    </>
  );
}

function Examples({ title, programs }: { title: string; programs: Record<string, string> }) {
  return (
    <div class="row">
      <small>{title}:</small>
      {Object.entries(programs).map(([name, code]) => (
        <Button
          key={name}
          class="quiet link"
          aria-label={`Example: ${name}`}
          onClick={() => offerProgram(code)}
        >
          {name}
        </Button>
      ))}
    </div>
  );
}

function Output() {
  if (!(output.value || failure.value || charts.value.length)) return null;
  return (
    <section class="card stack playground" aria-label="Output">
      <h2>Output</h2>
      {charts.value.map((history, index) => (
        <LossChart key={index} history={history} steps={history[0]?.steps ?? 1} />
      ))}
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard scrolls only what takes the focus */}
      {output.value && <pre tabIndex={0}>{output.value}</pre>}
      {failure.value && <pre role="alert">{failure.value}</pre>}
    </section>
  );
}

function onKeyDown(event: KeyboardEvent): void {
  if (event.key !== "Enter" || !(event.metaKey || event.ctrlKey)) return;
  event.preventDefault();
  if (!occupied.value) runProgram();
}
