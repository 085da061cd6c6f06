// What the user has set, for every chat and every tab.

import * as v from "valibot";
import { stored } from "./stored.ts";

/** The options of a reply that can be set. One that is absent takes the model's own default. */
export const SAMPLING = {
  temperature: { label: "Temperature", min: 0, max: 2, step: "any" },
  topP: { label: "Top-p", min: 0, max: 1, step: "any" },
  topK: { label: "Top-k", min: 0, max: 1000, step: 1 },
  minP: { label: "Min-p", min: 0, max: 1, step: "any" },
  repetitionPenalty: { label: "Repetition penalty", min: 0.5, max: 2, step: "any" },
  maxTokens: { label: "Longest reply, in tokens", min: 1, max: 1_000_000, step: 1 },
} as const;

export const THEMES = ["system", "light", "dark"] as const;

export const sampling = stored("sampling", v.record(v.picklist(Object.keys(SAMPLING)), v.number()), {});
export const thinking = stored("thinking", v.boolean(), true);
export const theme = stored("theme", v.picklist(THEMES), "system");
/** The system prompt that a new chat starts with. */
export const systemPrompt = stored("system", v.string(), "");
