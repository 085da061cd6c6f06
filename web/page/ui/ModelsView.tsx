// The catalogue, and any other model by its name, its address or its files.

import { signal, useSignal } from "@preact/signals";
import { ChevronRight, File as FileIcon, FolderOpen } from "lucide-preact";
import { useState } from "preact/hooks";
import { estimate } from "../../jird.js";
import { catalogue } from "../state/catalogue.ts";
import {
  type Choice,
  DTYPES,
  filesChoice,
  linked,
  sameModel,
  savedChoices,
  withSavedDtype,
} from "../state/choice.ts";
import { running } from "../state/engine.ts";
import { runs } from "../state/training.ts";
import { bytes, facts, number, precision } from "../state/words.ts";
import { Button, Field, pickFiles } from "./controls.tsx";
import { chatWith, ModelCard, occupied } from "./ModelCard.tsx";
import { Progress } from "./ModelStatus.tsx";
import { useSavedModels } from "./SavedModels.tsx";
import { SpeechModels } from "./Speech.tsx";
import { NoWebGpu } from "./Welcome.tsx";

type Options = Omit<Choice, "source" | "files">;

/** They apply to whatever is started from this view, until the page is closed. */
const options = signal<Options>({});
/** It outlasts the view, so that an address which failed can be corrected. */
const address = signal(linked ?? "");

/** A card for each source and precision: the models on this device first, then the rest of the catalogue. */
function cards(): Choice[] {
  const { dtype, ...rest } = options.value;
  const trained = (runs.value ?? []).flatMap(({ source }) => (source ? [{ source }] : []));
  const all: Choice[] = [
    ...savedChoices.value,
    ...trained.map(({ source }) => ({ source, dtype })),
    ...catalogue.value.map(({ source }) => ({ source, dtype })),
  ];
  if (running.value) all.push(running.value.choice);
  return all
    .filter((each, index) => all.findIndex((other) => sameModel(each, other)) === index)
    .map((each) => ({ ...each, ...rest }));
}

export function ModelsView() {
  useSavedModels();
  return (
    <>
      <p class="lead">
        A model is downloaded once and kept on this device. Larger ones answer better, and slower.
      </p>
      <NoWebGpu />
      <Progress />
      <LoadOptions />
      {cards().map((choice) => (
        <ModelCard key={`${choice.source} ${choice.dtype}`} choice={choice} />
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
                  {dtype === "auto" ? "Auto" : precision(dtype)}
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
  const wanted = withSavedDtype({ source: address.value.trim(), ...options.value });
  const size = useSignal({ of: "", text: "" });
  const key = JSON.stringify(wanted);
  const begin = (event: Event) => {
    event.preventDefault();
    chatWith(wanted);
  };
  const measure = async ({ currentTarget }: { currentTarget: HTMLButtonElement }) => {
    if (!currentTarget.form?.reportValidity()) return;
    size.value = { of: key, text: "Reading the model's files…" };
    const text = await sizeOf(wanted).catch((error: Error) => error.message);
    if (size.value.of === key) size.value = { of: key, text };
  };
  const pick = (how: Partial<HTMLInputElement>) => () =>
    pickFiles(how, (files) => chatWith({ ...filesChoice(files), ...options.value }));
  return (
    <form class="card stack" aria-label="Another model" onSubmit={begin}>
      <h2>Another model</h2>
      <p>
        Llama, SmolLM, Mistral, Phi, Qwen, Gemma, LFM2 or GPT-2, as safetensors, MLX, GPTQ, AWQ or GGUF. To
        choose among GGUF files, end the id with a name such as :Q4_K_M.
      </p>
      <div class="row ends">
        <Field label="Hub id or address">
          {(id) => (
            <input
              id={id}
              name="source"
              value={address}
              onInput={({ currentTarget }) => {
                address.value = currentTarget.value;
              }}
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
      <small role="status">{size.value.of === key && size.value.text}</small>
      <div class="row">
        <Button icon={FolderOpen} disabled={occupied} onClick={pick({ webkitdirectory: true })}>
          Open a folder
        </Button>
        <Button icon={FileIcon} disabled={occupied} onClick={pick({ multiple: true })}>
          Open files
        </Button>
        <small>Or drop them on this page.</small>
      </div>
    </form>
  );
}

async function sizeOf({ source, dtype, context, token }: Choice): Promise<string> {
  const found = await estimate(source, { dtype, context, token });
  return facts(
    found.downloadBytes ? `${bytes(found.downloadBytes)} to download` : "Nothing to download",
    `${bytes(found.memoryBytes)} of memory with ${precision(found.dtype)} weights`,
    `context of ${number(found.context)}`,
  );
}
