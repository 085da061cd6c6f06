import { AutoModelForCausalLM, AutoTokenizer, env, pipeline } from "/peers/transformers.js";
import { check, freshText } from "./timing.js";

const runtime = `${location.origin}/peers/ort-wasm-simd-threaded.asyncify`;
env.backends.onnx.wasm.wasmPaths = { mjs: `${runtime}.mjs`, wasm: `${runtime}.wasm` };
Object.assign(env, { allowRemoteModels: false, allowLocalModels: true, localModelPath: "/models/" });

export async function load(name) {
  const options = { device: "webgpu", dtype: "q4f16", use_external_data_format: true };
  const [tokenizer, model] = await Promise.all([
    AutoTokenizer.from_pretrained(name),
    AutoModelForCausalLM.from_pretrained(name, options),
  ]);

  async function ask(context, tokens) {
    const prompt = tokenizer(freshText(context));
    const ids = await model.generate({ ...prompt, max_new_tokens: tokens, do_sample: false });
    check("the sequence's length", ids.dims[1], context + tokens);
  }
  await ask(9, 1);
  return { ask };
}

export const BATCHES = [32, 128];

export async function embedder(name, dtype) {
  const extract = await pipeline("feature-extraction", name, { device: "webgpu", dtype });
  return async (texts, batch) => {
    const sorted = texts.toSorted((a, b) => a.length - b.length); // so that there is little padding
    const vectors = [];
    for (let start = 0; start < sorted.length; start += batch) {
      const rows = await extract(sorted.slice(start, start + batch), { pooling: "mean", normalize: true });
      for (const row of rows) vectors.push(row.data);
    }
    return vectors;
  };
}
