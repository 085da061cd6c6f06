// Jird's speed at what is not one plain reply.

import { load } from "/site/jird.js";
import { freshText, seconds, steadyMedian } from "./timing.js";

const LONG = 30000;
const PERSON = {
  type: "object",
  properties: { eyes: { enum: ["brown", "blue"] }, age: { type: "integer", minimum: 0, maximum: 99 } },
  required: ["eyes", "age"],
  additionalProperties: false,
};

export async function measure(name) {
  const model = await load(`/models/${name}`, { dtype: "q4", device: "gpu", context: 32768 });
  const chat = (options, content = "Hello") =>
    model.chat([{ role: "user", content }], { maxTokens: 128, temperature: 0.8, ...options });
  const modes = {
    plain: () => [chat()],
    schema: () => [chat({ schema: { type: "array", items: PERSON, minItems: 200 } })],
    logprobs: () => [chat({ logprobs: 5 })],
    n_8: () => [chat({ n: 8 })],
    eight_requests: () => Array.from({ length: 8 }, () => chat({}, freshText(16))),
    four_beams: () => [chat({ beams: 4, temperature: 0, maxTokens: 32 })],
  };
  const figures = { memory_bytes_at_32k: model.info.memoryBytes };
  for (const [mode, send] of Object.entries(modes)) {
    let tokens;
    const time = await steadyMedian(async () => {
      const replies = (await Promise.all(send())).flatMap((one) => [
        one,
        ...(mode === "n_8" ? one.others : []),
      ]);
      tokens = replies.flatMap((reply) => reply.tokenIds).length;
    });
    figures[`${mode}_tps`] = tokens / time;
  }
  const long = freshText(LONG);
  const answerLong = (maxTokens) => seconds(() => chat({ maxTokens }, long));
  figures.prefill_30k_tps = LONG / (await answerLong(1));
  figures.decode_after_30k_tps = 64 / ((await answerLong(65)) - (await answerLong(1)));
  await chat({ maxTokens: 1 }, "Something else");
  figures.back_to_30k_s = await answerLong(1);
  return figures;
}
