// A run, in words.

import type { RunInfo } from "../../../jird.js";
import { describe } from "../../state/catalogue.ts";
import { count, facts, number } from "../../state/words.ts";

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;

export const ARCHITECTURES: Record<string, string> = {
  llama: "Llama",
  qwen3: "Qwen3",
  "nanogpt-v1": "nanoGPT 1",
  "nanogpt-v2": "nanoGPT 2",
};

export function kindOf({ model, adapter, parameters }: RunInfo): string {
  const name = ARCHITECTURES[model] ?? describe(model).name;
  return facts(adapter ? `LoRA for ${name}` : name, `${compact(parameters)} parameters`);
}

export const stepsOf = ({ step, steps }: RunInfo) =>
  step < steps ? `Step ${number(step)} of ${number(steps)}` : count(steps, "step");

export const lossOf = ({ loss, advisedLr }: RunInfo) =>
  advisedLr ? "Diverged" : loss !== null && `Loss ${loss.toFixed(2)}`;

export const dateOf = ({ updated }: RunInfo) =>
  new Date(1000 * updated).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });

export const RUN_DELETED = "The model is gone for good, unless you have downloaded it.";
