// What the tests use in the page. The calls in `typed` are there to be type-checked.

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import * as ai from "ai";
import * as jird from "jird";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";
import { z } from "zod";

function connect(models: Record<string, string>) {
  const { fetch } = jird.openai({ models, device: "cpu" });
  return {
    client: new OpenAI({ fetch, apiKey: "none", dangerouslyAllowBrowser: true }),
    provider: createOpenAICompatible({
      fetch,
      name: "jird",
      baseURL: `${location.origin}/v1`,
      includeUsage: true,
      supportsStructuredOutputs: true,
    }),
  };
}

async function typed(model: jird.Model, messages: jird.Message[], tools: jird.Tool[]) {
  const reason: "stop" | "length" = (await model.chat(messages)).finishReason;
  for await (const event of model.events(messages)) if (event.type !== "done") event.text.trim();
  for await (const event of model.events(messages, { tools }))
    if (event.type === "tool_call") event.call.id.trim();
  const { toolCalls } = await model.chat(messages, { tools, toolChoice: "required" });
  messages.push({ role: "assistant", content: reason, tool_calls: toolCalls });
  const calling = { role: "assistant", content: null, tool_calls: toolCalls };
  await model.chat([...messages, calling, { role: "tool", content: { celsius: 3 } }]);
  for await (const { choices } of await jird.chat.completions.create({ model, messages, stream: true }))
    choices.pop();
  // @ts-expect-error: there is no such option
  await model.chat(messages, { warmth: 1 });
}

Object.assign(window, { ai, connect, jird, OpenAI, typed, z, zodFunction, zodResponseFormat });
