// A chat as it is stored and exported. docs/app.md describes it, and every later release must read it.

import * as v from "valibot";

export const VERSION = 1;
export const PICTURE_URL = /^data:image\/(png|jpeg|webp|gif);base64,/;

const Id = v.pipe(v.string(), v.regex(/^[\w-]{1,64}$/, "Invalid id: Expected letters, digits, _ and -"));
const Count = v.pipe(v.number(), v.integer(), v.minValue(0));
const Time = v.pipe(Count, v.maxValue(8.64e15)); // The last millisecond that a Date can hold.

export const Attachment = v.object({ name: v.string(), text: v.string() });
export const Picture = v.object({
  name: v.string(),
  url: v.pipe(v.string(), v.regex(PICTURE_URL, "Invalid image: Expected a data: URL")),
});

const Message = v.object({
  id: Id,
  role: v.picklist(["user", "assistant"]),
  content: v.string(),
  attachments: v.optional(v.array(Attachment)),
  images: v.optional(v.array(Picture)),
  thinking: v.optional(v.string()),
  model: v.optional(v.string()),
  /** A reply is "unfinished" while it is written, and stays so if its tab is killed. */
  ending: v.optional(v.picklist(["stop", "length", "stopped", "unfinished"])),
  tokens: v.optional(Count),
  tokensPerSecond: v.optional(v.pipe(v.number(), v.finite())),
  /** `dropped` messages from the start of the chat were left out of this reply's prompt. */
  context: v.optional(v.object({ used: Count, size: Count, dropped: Count })),
});

export const Chat = v.object({
  id: Id,
  title: v.string(),
  created: Time,
  updated: Time,
  system: v.string(),
  messages: v.pipe(
    v.array(Message),
    v.check((all) => new Set(all.map(({ id }) => id)).size === all.length, "Two messages have one id"),
  ),
});

export type Attachment = v.InferOutput<typeof Attachment>;
export type Picture = v.InferOutput<typeof Picture>;
export type Message = v.InferOutput<typeof Message>;
export type Chat = v.InferOutput<typeof Chat>;

/** `crypto.randomUUID` is missing on plain HTTP, where the page still runs. */
export function newId(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(3)), (word) => word.toString(36)).join("");
}

/** What the model reads for a message: its files, then its text. */
export function fullText({ attachments = [], content }: Message): string {
  const files = attachments.map(({ name, text }) => {
    const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
    const fence = "`".repeat(longest + 1);
    return `${name}:\n${fence}\n${text.trimEnd()}\n${fence}`;
  });
  return [...files, content].filter(Boolean).join("\n\n");
}
