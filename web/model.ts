// A model in the worker, as the page sees it.

import { encodersOf } from "./api/encoders.ts";
import { speechOf } from "./api/speech.ts";
import type { Remote } from "./connection.ts";
import type * as Jird from "./jird.js";
import { callLoader, locate } from "./python.ts";

export const load: typeof Jird.load = async (source, options) =>
  modelFrom(await callLoader("load", source, options));

export function modelFrom(remote: Remote<Jird.ModelInfo>): Jird.Model {
  const method =
    <Result>(name: string) =>
    (input: unknown, options?: object) =>
      remote.call<Result>(name, [input], options);

  return remote.behind<Jird.Model>({
    get info() {
      return remote.info;
    },
    tokenizer: {
      encode: method("tokenizer.encode"),
      decode: method("tokenizer.decode"),
      applyChatTemplate: async (messages: unknown, options?: object) =>
        withCamelCaseKeys(await remote.call("tokenizer.apply_chat_template", [messages], options)) as never,
    },
    chat: method<never>("chat"),
    complete: method("complete"),
    events: (messages: Jird.Messages, options?: object) =>
      remote.stream<never>("events", [messages], options),
    stream: (messages, options) => remote.stream("stream", [messages], options),
    logits: method("logits"),
    inspect: method("inspect"),
    lens: method("lens"),
    ...encodersOf(remote),
    ...speechOf(remote),
    attach: (adapter, options) => remote.call("attach", [locate(adapter)], options),
    detach: () => remote.call("detach"),
    adapters: () => remote.call("adapters"),
    adapter: () => remote.call("adapter"),
    close: () => remote.close(),
  });
}

/** The keys of a Python dict arrive as they are. */
function withCamelCaseKeys(prompt: string | unknown[] | { input_ids: unknown; attention_mask: unknown }) {
  if (typeof prompt === "string" || Array.isArray(prompt)) return prompt;
  return { inputIds: prompt.input_ids, attentionMask: prompt.attention_mask };
}
