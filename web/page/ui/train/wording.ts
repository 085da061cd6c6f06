// A run, in words.

import type { RunInfo } from "../../../jird.js";
import { describe } from "../../state/catalogue.ts";
import { count, number } from "../../state/words.ts";

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;

export function kindOf({ model, adapter, parameters }: RunInfo): string {
  return `${adapter ? "Adapter for " : ""}${describe(model).name} · ${compact(parameters)} parameters`;
}

export const stepsOf = ({ step, steps }: Pick<RunInfo, "step" | "steps">) =>
  step < steps ? `Step ${number(step)} of ${number(steps)}` : count(steps, "step");
