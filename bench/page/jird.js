import * as jird from "/site/jird.js";
import { check, freshText, seconds } from "./timing.js";

export async function load(name) {
  const parts = {};
  let model;
  parts.python_s = await seconds(jird.start);
  parts.load_s = await seconds(async () => {
    model = await jird.load(`/models/${name}`, { dtype: "q4", device: "gpu" });
  });
  parts.token_s = await seconds(() => model.chat([{ role: "user", content: "Hello" }], { maxTokens: 1 }));

  async function ask(context, maxTokens) {
    const { usage } = await model.complete(freshText(context), { maxTokens, temperature: 0 });
    check("the reply's length", usage.completionTokens, maxTokens);
    check("the prompt's length", usage.promptTokens, context);
    check("a prompt's cached part being small", usage.cachedTokens < 16, true);
  }
  return { ask, parts };
}

export const BATCHES = [Infinity];

export async function embedder(name, dtype) {
  const model = await jird.load(`/models/${name}`, { dtype, device: "gpu" });
  return (texts) => model.embed(texts, { normalize: true });
}
