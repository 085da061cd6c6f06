// The model to train, what it will take, and the button that starts it.

import { signal, useSignal } from "@preact/signals";
import { ChevronRight, Code, Play } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { type RunEstimate, type TrainOptions, train } from "../../../jird.js";
import { catalogue } from "../../state/catalogue.ts";
import { blocking, columnChoice, type Flow, files, flow, usable } from "../../state/dataset.ts";
import { deviceKind } from "../../state/device.ts";
import { isAbort } from "../../state/engine.ts";
import { offerProgram } from "../../state/playground.ts";
import { presetCode } from "../../state/presets.ts";
import { go } from "../../state/route.ts";
import { runs, startRun } from "../../state/training.ts";
import { bytes, count, duration, number } from "../../state/words.ts";
import { Button, Facts, Field } from "../controls.tsx";
import { occupied } from "../ModelCard.tsx";
import { Segments } from "../Segments.tsx";
import { ARCHITECTURES, compact } from "./wording.ts";

type Options = Partial<TrainOptions>;
/** A label, and the choices or the kind of value. */
type Fields = { [Name in keyof Options]: [string, Record<string, string> | "integer" | "float" | "text"] };

const SIZES = { tiny: "Tiny", small: "Small", medium: "Medium", large: "Large" };
const SHARED: Fields = {
  steps: ["Steps", "integer"],
  lr: ["Learning rate", "float"],
  batch: ["Batch size", "integer"],
  context: ["Context, in tokens", "integer"],
  dropout: ["Dropout", "float"],
  seed: ["Seed", "integer"],
  sampleTokens: ["Sample length, in tokens", "integer"],
  prompt: ["Samples start from", "text"],
};
const FIELDS: Record<Flow, Fields> = {
  scratch: {
    arch: ["Architecture", ARCHITECTURES],
    tokenizer: ["Tokens", { bpe: "Word pieces", char: "Characters" }],
    layers: ["Layers", "integer"],
    width: ["Width", "integer"],
    heads: ["Heads", "integer"],
    vocab: ["Vocabulary", "integer"],
    optimizer: ["Optimizer", { muon: "Muon", adamw: "AdamW" }],
    ...SHARED,
  },
  tune: {
    lora: ["LoRA rank", "integer"],
    dtype: ["Base weights", { auto: "Auto", q4: "4-bit", q8: "8-bit", f16: "16-bit", f32: "32-bit" }],
    ...SHARED,
  },
};
/** These options depend on the data, so the estimate of a fine-tune can only guess them. */
const DATA_DEPENDENT: Options = { steps: undefined, batch: undefined, context: undefined };
const RANK = 8;
const LONGEST_STEM = 160; // once it is percent-encoded, as storage keeps it
const LONG_RUN = 600; // seconds
const DEBOUNCE = 300; // milliseconds

/** What the user has set. It stays while they look elsewhere, or when a start fails. */
const given = { scratch: signal<Options>({}), tune: signal<Options>({}) };

export function Plan() {
  const edited = given[flow.value];
  const set = (changes: Options) => {
    const entries = Object.entries({ ...edited.value, ...changes });
    edited.value = Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  };
  const { out, ...options }: Options = { ...defaults(), ...edited.value };
  // Measuring a base model asks its host, so that waits until there is something to train on.
  const { estimate, failure } = useEstimate(flow.value === "scratch" || usable.value ? options : undefined);
  const wanted = out?.trim();
  const name = freeName(wanted || nameOfFiles());
  const start = (event: Event) => {
    event.preventDefault();
    startRun(files.value, { ...options, column: columnChoice(), out: name });
  };
  const filled = (estimate?.options ?? {}) as Options;
  const showCode = () => {
    const code = presetCode({ ...options, column: columnChoice() }, filled, usable.value);
    if (offerProgram(code)) go("#/python");
  };
  const fallback = options.size ? filled : { ...filled, ...DATA_DEPENDENT };
  return (
    <form class="card stack" aria-label="Model" onSubmit={start}>
      <h2>{options.size ? "Model size" : "Model to fine-tune"}</h2>
      {options.size ? (
        <Segments legend="Size" choices={SIZES} value={options.size} onChange={(size) => set({ size })} />
      ) : (
        <Field label="Base model">
          {(id) => (
            <select
              id={id}
              value={options.base}
              onChange={(event) => set({ base: event.currentTarget.value })}
            >
              {catalogue.value.map(({ name, source }) => (
                <option key={source} value={source}>
                  {name}
                </option>
              ))}
            </select>
          )}
        </Field>
      )}
      <div class="figures estimate" role="status">
        {failure ? <p class="bad">{failure}</p> : <Facts rows={figures(estimate, filled)} />}
      </div>
      {!!estimate?.seconds && estimate.seconds >= LONG_RUN && (
        <p class="bad">
          Without WebGPU this would take {duration(estimate.seconds)} or more. Choose fewer steps or a smaller
          model, or use a browser that has WebGPU.
        </p>
      )}
      <details class="options">
        <summary>
          <ChevronRight /> More options
        </summary>
        <div class="grid">
          {Object.entries(FIELDS[flow.value]).map(([key, [label, kind]]) => (
            <Field key={key} label={label}>
              {(id) => (
                <Input
                  id={id}
                  kind={kind}
                  value={edited.value[key as keyof Options]}
                  fallback={fallback[key as keyof Options]}
                  onValue={(value) => set({ [key]: value })}
                />
              )}
            </Field>
          ))}
        </div>
      </details>
      <div class="row ends launch">
        <Field label="Name">
          {(id) => (
            <input
              id={id}
              defaultValue={out}
              placeholder={freeName(nameOfFiles())}
              maxLength={60}
              onInput={({ currentTarget }) => set({ out: currentTarget.value })}
            />
          )}
        </Field>
        {options.size && (
          <Button icon={Code} disabled={!estimate} onClick={showCode}>
            Show as code
          </Button>
        )}
        <Button type="submit" class="primary" icon={Play} disabled={!usable.value || occupied.value}>
          Train
        </Button>
      </div>
      {wanted && wanted !== name && (
        <small>
          There is a run named {wanted}, so this one will be {name}.
        </small>
      )}
      {!usable.value && <small>{obstacle()}</small>}
    </form>
  );
}

function obstacle(): string {
  const [first, ...others] = blocking.value;
  if (!first) return "Add training data first.";
  const more = others.length ? ` and ${count(others.length, "other file")}` : "";
  return `${first.name}${more} cannot be trained on yet. Training data, above, says why.`;
}

function defaults(): Options {
  if (flow.value === "tune") return { base: catalogue.value[0]?.source, lora: RANK };
  return { size: deviceKind.value === "cpu" ? "tiny" : "small" };
}

function figures(estimate: RunEstimate | undefined, { steps, context }: Options): Record<string, string> {
  const show = (words: (amount: number) => string, amount?: number) =>
    amount === undefined ? "–" : amount ? words(amount) : "None";
  const [Parameters, Memory] = [show(compact, estimate?.parameters), show(bytes, estimate?.memoryBytes)];
  return flow.value === "tune"
    ? {
        "Trained parameters": Parameters,
        [context ? `Memory at ${number(context)} tokens` : "Memory"]: Memory,
        Download: show(bytes, estimate?.downloadBytes),
      }
    : { Parameters, Memory, Steps: show(number, steps) };
}

function useEstimate(options?: Options) {
  const answer = useSignal<{ estimate?: RunEstimate; failure?: string }>({});
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const measure = async () => {
      try {
        answer.value = options ? { estimate: await train.estimate({ ...options, signal }) } : {};
      } catch (error) {
        if (!isAbort(error)) answer.value = { failure: (error as Error).message };
      }
    };
    const timer = setTimeout(measure, DEBOUNCE);
    return () => {
      clearTimeout(timer);
      controller.abort();
    };
  }, [JSON.stringify(options)]);
  return answer.value;
}

function nameOfFiles(): string {
  const words = files.value[0]?.name.replace(/\.\w+$/, "").match(/[\p{L}\p{M}\p{N}]+/gu);
  const letters = [...(words?.join("-") ?? "my-model")].slice(0, 40);
  while (encodeURIComponent(letters.join("")).length > LONGEST_STEM) letters.pop();
  return letters.join("");
}

/** The form always starts a new run, so a name that is taken gets a number. */
function freeName(stem: string): string {
  const taken = new Set(runs.value?.map(({ name }) => name));
  let name = stem;
  for (let copy = 2; taken.has(name); copy++) name = `${stem}-${copy}`;
  return name;
}

interface InputProps {
  id: string;
  kind: NonNullable<Fields["steps"]>[1];
  value: unknown;
  /** The value that an empty field stands for. */
  fallback: unknown;
  onValue: (value: string | number | undefined) => void;
}

function Input({ id, kind, value, fallback, onValue }: InputProps) {
  if (typeof kind === "object") {
    return (
      <select id={id} onChange={({ currentTarget }) => onValue(currentTarget.value)}>
        {Object.entries(kind).map(([key, label]) => (
          <option key={key} value={key} selected={key === value}>
            {label}
          </option>
        ))}
      </select>
    );
  }
  const shared = {
    id,
    defaultValue: String(value ?? ""),
    placeholder: String(fallback ?? "Auto"),
  };
  const read = ({ value }: HTMLInputElement) =>
    onValue(!value ? undefined : kind === "text" ? value : +value);
  return kind === "text" ? (
    <input {...shared} onInput={(event) => read(event.currentTarget)} />
  ) : (
    <input
      {...shared}
      type="number"
      min={0}
      step={kind === "integer" ? 1 : "any"}
      onInput={(event) => read(event.currentTarget)}
    />
  );
}
