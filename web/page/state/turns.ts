// A message as a model is given it.

import type { Messages, ModelInfo } from "../../jird.js";
import { fullText, type Message } from "./format.ts";

const LARGEST_IMAGE = 1024; // tokens, at full detail

/** A model that cannot see is told where an earlier image was, so that a chat can go on with any model. */
export function turn(message: Message, { vision, context }: ModelInfo): Messages[number] {
  const { role, images = [] } = message;
  const text = fullText(message);
  if (!(vision && images.length)) {
    return { role, content: [...images.map(({ name }) => `[Image: ${name}]`), text].join("\n") };
  }
  const detail = images.length * LARGEST_IMAGE > context / 2 ? "low" : "auto";
  const parts = images.map(({ url }) => ({ type: "image_url", image_url: { url, detail } }) as const);
  return { role, content: [...parts, { type: "text", text } as const] };
}

/** Python names an image by its place among the `given` messages, and the user knows it by its file. */
export function nameImage(error: Error, given: (Message | undefined)[]): void {
  if (error.name !== "RequestError") return;
  error.message = error.message.replace(
    /The image in messages\[(\d+)]\["content"]\[(\d+)]/,
    (place, message, part) => given[message]?.images?.[part]?.name ?? place,
  );
}
