// Times the training of @genai-fi/nanogpt on Chrome's Dawn, and prints its tokens a second.
//
//   node nanogpt.mjs KIT f32|mixed SECONDS SIZES [TEXT LOSS]
//
// KIT holds dawn.node and the unpacked package, in nanogpt/. SIZES is JSON, with the keys of Jird's report.
// With a TEXT file, it ends as soon as its training loss is down to LOSS.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";

const [kit, precision, seconds, sizes, file, goal] = process.argv.slice(2);
const { layers, width, heads, context, vocab, batch } = JSON.parse(sizes);
const dawn = createRequire(import.meta.url)(resolve(kit, "dawn.node"));
Object.assign(globalThis, dawn.globals, {
  self: globalThis,
  WorkerGlobalScope: class {},
  requestAnimationFrame: setImmediate,
});
navigator.gpu = dawn.create([]);

const { TeachableLLM, data } = await import(resolve(kit, "nanogpt/package/dist/main.js"));
await TeachableLLM.selectBackend("webgpu");
const model = TeachableLLM.create("char", {
  modelType: "GenAI_NanoGPT_v2",
  vocabSize: vocab,
  blockSize: context,
  nLayer: layers,
  nHead: heads,
  nEmbed: width,
  mlpFactor: 4,
});
await new Promise((loaded) => model.on("loaded", loaded));
const text = "A jird digs its burrow in dry sand, and seldom needs to drink. ".repeat(100);
const texts = file ? [readFileSync(file, "utf8")] : Array(200).fill(text);
const streams = [new data.MemoryConversationStream(texts.map((content) => [{ role: "text", content }]))];
await model.trainTokeniser(streams);

// Each event follows a read-back. The first two cover the compiling of its kernels, and are left out.
const marks = [];
model.training.on("error", (_, error) => {
  console.error(error);
  process.exit(1);
});
model.training.on("progress", ({ history }) => {
  const { totalTokens, trainingMetrics } = history.at(-1);
  marks.push({ tokens: totalTokens, time: performance.now() / 1000 });
  const [first, last] = [marks[1], marks.at(-1)];
  const { loss } = trainingMetrics;
  if (first && (last.time - first.time > Number(seconds) || loss <= Number(goal))) {
    const rate = (last.tokens - first.tokens) / (last.time - first.time);
    console.log(JSON.stringify({ train_tps: rate, loss, tokens: totalTokens, seconds: totalTokens / rate }));
    process.exit(0);
  }
});
await model.training.job(
  {
    method: { type: "pretraining" },
    batchSize: batch,
    logInterval: 1000,
    mixedPrecision: precision === "mixed",
  },
  streams,
  [{ id: "bench", name: "bench", conversational: false }],
);
