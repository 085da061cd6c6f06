// The catalogue, and any other model by its name, its address or its files.

import { signal, useSignal } from "@preact/signals";
import { ChevronRight, File as FileIcon, FolderOpen } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { estimate } from "../../jird.js";
import {
  type Choice,
  catalogue,
  DTYPES,
  filesChoice,
  picked,
  sameSource,
  saved,
} from "../state/catalogue.ts";
import { running } from "../state/engine.ts";
import { attempt } from "../state/notices.ts";
import { codecSource, LISTENERS, listenerSource, SPEAKERS, speakerSource } from "../state/speech-models.ts";
import { bytes, facts, number } from "../state/words.ts";
import { Button, Field, pickFiles } from "./controls.tsx";
import { chatWith, ModelCard, occupied } from "./ModelCard.tsx";
import { Progress } from "./ModelStatus.tsx";
import { SpeechModels } from "./Speech.tsx";
import { NoWebGpu } from "./Welcome.tsx";

type Options = Omit<Choice, "source" | "files">;

const WEIGHTS = { auto: "Auto", q4: "4-bit", q8: "8-bit", f16: "16-bit", f32: "32-bit" };

/** They apply to whatever is started from this view, until the page is closed. */
const options = signal<Options>({});

const isForSpeech = (source: string) =>
  /codec/i.test(source) ||
  [...LISTENERS, ...SPEAKERS, listenerSource.value, speakerSource.value, codecSource.value].some((each) =>
    sameSource(each, source),
  );

export function ModelsView() {
  // Files that were picked cannot be opened again unless the user picks them again.
  const kept =
    saved.value?.filter(({ source }) => !(source.startsWith("picked:") || isForSpeech(source))) ?? [];
  const all: Choice[] = [...catalogue.value, ...kept].map(({ source }) => ({ source }));
  if (running.value) all.push(running.value.choice);
  const distinct = all.filter((a, index) => all.findIndex((b) => sameSource(a.source, b.source)) === index);
  return (
    <>
      <p class="lead">
        A model is downloaded once and kept on this device. Larger ones answer better, and slower.
      </p>
      <NoWebGpu />
      <Progress />
      <LoadOptions />
      {distinct.map((choice) => (
        <ModelCard key={choice.source} choice={{ ...choice, ...options.value }} />
      ))}
      <Another />
      <SpeechModels />
    </>
  );
}

function LoadOptions() {
  const [given] = useState(() => options.peek());
  const read = (element: HTMLFormElement) => {
    const form = new FormData(element);
    options.value = {
      dtype: form.get("dtype") as Options["dtype"],
      context: form.get("context") ? Number(form.get("context")) : undefined,
      token: String(form.get("token")) || undefined,
      refresh: form.has("refresh"),
    };
  };
  return (
    <details class="options" open={Object.values(given).some(Boolean)}>
      <summary>
        <ChevronRight /> Load options
      </summary>
      <form class="card grid" onInput={({ currentTarget }) => read(currentTarget)}>
        <Field label="Weights">
          {(id) => (
            <select id={id} name="dtype">
              {DTYPES.map((dtype) => (
                <option key={dtype} value={dtype} selected={dtype === given.dtype}>
                  {WEIGHTS[dtype]}
                </option>
              ))}
            </select>
          )}
        </Field>
        <Field label="Context, in tokens">
          {(id) => (
            <input
              id={id}
              name="context"
              defaultValue={String(given.context ?? "")}
              type="number"
              min={16}
              placeholder="Auto"
            />
          )}
        </Field>
        <Field label="Hub token">
          {(id) => (
            <input
              id={id}
              name="token"
              defaultValue={given.token}
              type="password"
              autocomplete="off"
              placeholder="Never saved"
            />
          )}
        </Field>
        <label class="check">
          <input name="refresh" defaultChecked={given.refresh} type="checkbox" /> Look for a newer revision
        </label>
      </form>
    </details>
  );
}

function Another() {
  // What was last tried comes back, to be corrected.
  const tried = picked.value?.files ? undefined : picked.value?.source;
  const listed = catalogue.value.some(({ source }) => source === tried);
  const form = useRef<HTMLFormElement>(null);
  const size = useSignal("");
  const source = () => String(new FormData(form.current ?? undefined).get("source")).trim();
  const begin = (event: Event) => {
    event.preventDefault();
    chatWith({ source: source(), ...options.value });
  };
  const measure = () =>
    attempt("The model's size could not be found", async () => {
      if (!form.current?.reportValidity()) return;
      const [asked, { dtype, context, token }] = [source(), options.value];
      size.value = "Reading the model's files…";
      const found = await estimate(asked, { dtype, context, token }).finally(() => {
        size.value = "";
      });
      if (asked !== source()) return;
      size.value = facts(
        found.downloadBytes ? `${bytes(found.downloadBytes)} to download` : "Nothing to download",
        `${bytes(found.memoryBytes)} of memory at ${found.dtype}`,
        `context of ${number(found.context)}`,
      );
    });
  const open = (how: Partial<HTMLInputElement>) => () =>
    pickFiles(how, (files) => chatWith({ ...filesChoice(files), ...options.value }));
  return (
    <form ref={form} class="card stack" aria-label="Another model" onSubmit={begin}>
      <h2>Another model</h2>
      <p>Llama, SmolLM2, Qwen2.5 or Qwen3, as safetensors, MLX, GPTQ, AWQ or one GGUF file.</p>
      <div class="row ends">
        <Field label="Hub id or address">
          {(id) => (
            <input
              id={id}
              name="source"
              defaultValue={listed ? "" : tried}
              placeholder="Qwen/Qwen3-0.6B"
              autocapitalize="off"
              inputmode="url"
              spellcheck={false}
              required
            />
          )}
        </Field>
        <Button onClick={measure}>Check size</Button>
        <Button type="submit" class="primary" disabled={occupied}>
          Start
        </Button>
      </div>
      <small role="status">{size.value}</small>
      <div class="row">
        <Button icon={FolderOpen} disabled={occupied} onClick={open({ webkitdirectory: true })}>
          Open a folder
        </Button>
        <Button icon={FileIcon} disabled={occupied} onClick={open({ multiple: true })}>
          Open files
        </Button>
        <small>Or drop them on this page.</small>
      </div>
    </form>
  );
}
