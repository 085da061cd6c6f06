// One request to the model, as the successive states of its reply.

import { signal } from "@preact/signals";
import type { Model, Progress, Reply, ReplyEvent } from "../../jird.js";
import { filesForPrompt } from "./documents.ts";
import type { Header, Message } from "./format.ts";
import { toast } from "./notices.ts";
import { type Paced, pacer } from "./progress.ts";
import { buildPrompt, nameImage, type Prompt } from "./prompt.ts";
import { sampling, thinking } from "./settings.ts";

/** What the reply is waiting for: the load of the model's vision encoder, or the prefill of a long prompt. */
export const preparation = signal<Paced | undefined>(undefined);

/** Yields the reply after each event. One that has text already is continued. */
export async function* generate(
  model: Model,
  chat: Header,
  history: Message[],
  begun: Message,
  signal: AbortSignal,
) {
  const files = await filesForPrompt(model, chat, history, signal);
  // Many templates drop trailing white space from the prompt, and the model then writes it again.
  const reply = { ...begun, content: begun.content.trimEnd(), retrieval: files.retrieval };
  if (reply.thinking && !reply.content) reply.thinking = reply.thinking.trimEnd();
  const continued = !!(reply.content || reply.thinking);
  const options = { ...requestOptions(model, reply), continueFinalMessage: continued, signal };
  const written = continued
    ? (await model.tokenizer.encode((reply.thinking ?? "") + reply.content)).length
    : 0;
  let minDropped = 0;
  for (;;) {
    const prompt = await buildPrompt(model, chat, history, files, minDropped);
    try {
      minDropped = history.findIndex(({ role }, index) => index > prompt.dropped && role === "user");
      // A reply that has filled the context needs room to go on. Old turns give way first, then its own start.
      const room = Math.max(1, model.info.context - prompt.tokens);
      const crowded = written > (room * 3) / 4;
      if (crowded && minDropped >= 0) continue;
      const partial = continued ? [partialMessage(reply, crowded ? room / 2 / written : 1)] : [];
      const messages = [...prompt.messages, ...partial];
      const next = accumulator(reply, prompt, model.info.context);
      for await (const event of model.events(messages, options)) {
        preparation.value = undefined;
        if (event.type === "done") for (const title of event.reply.notices) toast({ title });
        yield next(event);
      }
      return;
    } catch (error) {
      nameImage(error as Error, prompt);
      if ((error as Error).name !== "ContextError" || minDropped < 0) throw error;
    } finally {
      preparation.value = undefined;
    }
  }
}

/** The last `fraction` of a reply, as the message that the model continues. */
function partialMessage({ content, thinking = "" }: Message, fraction: number) {
  const end = (text: string, length: number) => text.slice(Math.max(0, text.length - length)).toWellFormed();
  const length = Math.ceil((thinking.length + content.length) * fraction);
  const reasoning = end(thinking, length - content.length);
  return {
    role: "assistant",
    content: end(content, length),
    ...(reasoning && { reasoning_content: reasoning }),
  };
}

/** The person's own settings win over those that the model's makers have published. */
function requestOptions({ info }: Model, reply: Message) {
  // A reply goes on as it began, whatever the Think button says now.
  const thinks = info.thinking && (reply.thinking ? true : !reply.content && thinking.value);
  const pace = pacer();
  return {
    ...(thinks ? info.thinkingSampling : info.sampling),
    ...sampling.value,
    thinking: info.thinking ? thinks : undefined,
    splitSpecialTokens: true,
    repetitionDetection: true as const,
    onProgress(progress: Progress) {
      preparation.value = pace(progress);
    },
  };
}

/** Makes a function that adds an event to the reply, and gives the result. */
function accumulator(start: Message, { tokens: estimate, dropped }: Prompt, size: number) {
  const earlier = start.tokens ?? 0;
  let reply: Message = { ...start, ending: "unfinished" };
  let first: { time: number; tokenCount: number } | undefined;
  return (event: ReplyEvent<Reply<"repetition">>): Message => {
    if (event.type === "done") {
      const { promptTokens, completionTokens, decodeSeconds } = event.reply.usage;
      const tokensPerSecond = decodeSeconds ? (completionTokens - 1) / decodeSeconds : undefined;
      const context = { used: promptTokens + completionTokens, size, dropped };
      const ending = event.reply.finishReason;
      return { ...reply, ending, tokens: earlier + completionTokens, tokensPerSecond, context };
    }
    const { tokenCount, text } = event;
    const time = performance.now() / 1000;
    first ??= { time, tokenCount };
    // Tokens arrive in bursts, so a rate over the first moments would be wild.
    const seconds = time - first.time;
    const tokensPerSecond = seconds > 0.5 ? (tokenCount - first.tokenCount) / seconds : undefined;
    const tokens = earlier + tokenCount;
    const context = { used: Math.min(estimate + tokens, size), size, dropped };
    const field = event.type === "text" ? "content" : "thinking";
    reply = { ...reply, [field]: (reply[field] ?? "") + text, tokens, tokensPerSecond, context };
    return reply;
  };
}
