// A model's methods that take many texts.

import type { Remote } from "../connection.ts";
import type * as Jird from "../jird.js";

type Methods = Pick<Jird.Model, "embed" | "classify" | "rerank" | "tag">;

export const encodersOf = (remote: Remote<Jird.ModelInfo>): Methods => ({
  embed: (texts, options) => remote.call("embed", [texts], withNotices(options)),
  classify: (texts, options) => remote.call("classify", [texts], withNotices(options)),
  rerank: (query, texts, options) => remote.call("rerank", [query, texts], withNotices(options)),
  async tag(texts, options) {
    const given = [texts].flat();
    const found = await remote.call<Jird.Span[][]>("tag", [texts], options);
    return found.map((spans, index) => inCodeUnits(spans, given[index] ?? ""));
  },
});

const withNotices = (options?: Jird.NoticeOptions) => ({
  ...options,
  onNotice: options?.onNotice ?? ((notice: string) => console.warn(notice)),
});

/** Python counts an emoji as one character, and `slice` as two. */
function inCodeUnits(spans: Jird.Span[], text: string): Jird.Span[] {
  const places = Array.from(text.matchAll(/./gsu), ({ index }) => index);
  const at = (index: number) => places[index] ?? text.length;
  return spans.map((span) => ({ ...span, start: at(span.start), end: at(span.end) }));
}
