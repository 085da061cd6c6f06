/** An OpenAI-style message. It reaches the chat template as written. */
export interface Message {
  role: string;
  content: string | readonly ContentPart[];
}

/** An image's address is a `data:`, `blob:` or `https:` one. */
export type ContentPart =
  | { type: "text"; text: string }
  | { type: "image_url"; image_url: string | { url: string; detail?: "auto" | "low" | "high" } };

/** A sampling option that is left out takes the model's own default. */
export interface GenerateOptions {
  /** By default the reply may fill the context. */
  maxTokens?: number;
  /** 0 is greedy. */
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  seed?: number;
  /** The reply ends before the first of these. */
  stop?: string | readonly string[];
  /** Whether a model that can think before it answers does so. */
  thinking?: boolean;
  /** Aborts the request, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface Reply {
  /** The answer, without the thinking. */
  text: string;
  thinking: string;
  toolCalls: unknown[];
  /** The generated tokens, a stop token included. */
  tokenIds: number[];
  finishReason: "stop" | "length";
  usage: Usage;
}

export interface Usage {
  promptTokens: number;
  completionTokens: number;
  /** Prompt tokens that an earlier request had already processed. */
  cachedTokens: number;
  prefillSeconds: number;
  /** The time taken by the tokens after the first. */
  decodeSeconds: number;
}

/** `tokenCount` is the number of tokens generated so far. Ignore a `type` that you do not know. */
export type ReplyEvent =
  | { type: "text"; text: string; tokenCount: number }
  | { type: "thinking"; text: string; tokenCount: number }
  | { type: "done"; reply: Reply };
