// Runs the first of the steps in the address, posts its figures, and opens the page again for the rest.
//
// An engine's script exports `load(model)`, which answers a short prompt and then gives `ask(context, tokens)`.

import { steadyMedian } from "./timing.js";

const query = new URLSearchParams(location.search);
const [step, ...later] = query.get("steps").split(",");
const DECODED = 64;

async function rates(ask) {
  const figures = {};
  for (const context of [512, 3900]) {
    const first = await steadyMedian(() => ask(context, 1));
    const whole = await steadyMedian(() => ask(context, 1 + DECODED));
    figures[`prefill_${context}_tps`] = context / first;
    figures[`decode_after_${context}_tps`] = DECODED / (whole - first);
  }
  return figures;
}

async function measure() {
  const model = query.get("model");
  if (step === "modes" || step === "edit") return (await import(`./${step}.js`)).measure(model);
  const engine = await import(`./${query.get("engine")}.js`);
  if (step === "embed") {
    return (await import("./embed.js")).measure(
      engine,
      model,
      query.get("dtype"),
      Number(query.get("texts")),
    );
  }
  const { ask, parts } = await engine.load(model);
  return step === "rates" ? rates(ask) : { [`${step}_visit_s`]: performance.now() / 1000, [step]: parts };
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const round = (_, value) => (typeof value === "number" ? Number(value.toPrecision(3)) : value);
const post = (figures) => fetch("/", { method: "POST", body: JSON.stringify(figures, round) });

if (query.has("ready")) {
  await post(await measure().catch((error) => ({ failed: `${step}: ${error}` })));
  query.set("steps", later);
} else {
  // A browser that has just started has no adapter yet. That wait is no engine's.
  while (!(await navigator.gpu.requestAdapter()) && performance.now() < 20_000) await pause(100);
  const adapter = await navigator.gpu.requestAdapter();
  if (!adapter || adapter.info.isFallbackAdapter) await post({ failed: "Chromium has found no GPU." });
  query.set("ready", "");
}
await pause(2000); // a person's time on the page, in which an engine may finish saving
if (query.get("steps")) location.replace(`?${query}`);
