export interface EmbedOptions {
  /** One of the model's own prompts, such as "query" or "document". */
  promptName?: string;
  /** What goes before each text, in place of those. */
  prompt?: string;
  /** Keeps only the start of each vector. One that was normalised is normalised again. */
  dimensions?: number;
  signal?: AbortSignal;
}
