export interface NoticeOptions {
  /** Gets a sentence if a text was truncated, or an option had no effect. By default, `console.warn`. */
  onNotice?: (notice: string) => void;
  signal?: AbortSignal;
}

export interface EmbedOptions extends NoticeOptions {
  /** One of the model's own prompts, such as "query" or "document". */
  promptName?: string;
  /** What goes before each text, in place of those. */
  prompt?: string;
  /** Keeps only the start of each vector. One that was normalised is normalised again. */
  dimensions?: number;
  /** Whether each vector gets a length of 1. By default, as the model's own files say. */
  normalize?: boolean;
}

export interface ClassifyOptions extends NoticeOptions {
  /** For a language model. A classifier has its own. */
  labels?: readonly string[];
}

/** Neighbouring words that have one label. */
export interface Span {
  text: string;
  label: string;
  /** As for `slice` of the text that was tagged. */
  start: number;
  end: number;
  /** The label's probability, averaged over the words. */
  score: number;
}
