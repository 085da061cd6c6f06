import type { Progress } from "../jird.js";

/** An OpenAI-style message. It reaches the chat template as written. */
export interface Message<Content = string> {
  role: string;
  content: Content;
  /** The `thinking` of an earlier reply. */
  reasoning_content?: string;
  /** Of an earlier reply: its `toolCalls`. The arguments may also be JSON. */
  tool_calls?: readonly (ToolCall | object)[];
  /** In a message of the role `"tool"`: the `id` of the call that it answers. */
  tool_call_id?: string;
}

/** A tool's result may be any JSON value, and a message with calls needs no content. */
export type Messages = readonly (
  | Message<string | readonly ContentPart[]>
  | (Message<unknown> & { role: "tool" })
  | (Partial<Message<null>> & Required<Pick<Message, "role" | "tool_calls">>)
)[];

/** `parameters` is a JSON Schema. The arguments of a `strict` tool always match it. */
export interface Tool {
  type: "function";
  function: { name: string; description?: string; parameters?: object; strict?: boolean };
}

export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: Record<string, unknown> };
}

/** An image's address is a `data:`, `blob:` or `https:` one. */
export type ContentPart =
  | { type: "text"; text: string }
  | { type: "image_url"; image_url: string | { url: string; detail?: "auto" | "low" | "high" } };

/** A sampling option that is omitted takes the model's own default. */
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
  /** A JSON Schema that a finished reply matches. Give at most one of this and the next three. */
  schema?: object;
  /** The reply is some JSON object. */
  json?: boolean;
  /** The whole reply matches this. */
  regex?: string;
  /** The reply is one of these. */
  choices?: readonly string[];
  /** From -100 to 100 for each token id. */
  logitBias?: Readonly<Record<number, number>>;
  /** Give each token's log-probability, with so many alternatives. */
  logprobs?: number | boolean;
  /** So many replies. All but the first are its `others`. */
  n?: number;
  /** Beam search, of this width. */
  beams?: number;
  /** A beam's score is divided by its length to this power. */
  lengthPenalty?: number;
  /** When the context is full, keep its last half and go on. */
  slide?: boolean;
  /**
   * Continue the last message, which is the assistant's, or its `reasoning_content` if its `content` is empty.
   * The reply holds only what is new.
   */
  continueFinalMessage?: boolean;
  /** A special token that a message spells, such as `<|im_end|>`, stays text. Use it for untrusted text. */
  splitSpecialTokens?: boolean;
  /** One of the model's `adapters()` for this request alone, or `""` for the bare model. */
  adapter?: string;
  /** Reports the prefill of a long prompt, and the load of the vision encoder for a model's first image. */
  onProgress?: (progress: Progress) => void;
  /** Aborts the request, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface RepetitionOptions extends GenerateOptions {
  /** End a reply that has fallen into a loop, with the finish reason `"repetition"`. */
  repetitionDetection: boolean;
  /** Adds `arguments` events, with the JSON of each tool call as it is written. */
  streamArguments: boolean;
}

export type SamplingSettings = Required<
  Pick<GenerateOptions, "temperature" | "topK" | "topP" | "minP" | "repetitionPenalty" | "presencePenalty">
>;

export interface ToolOptions extends GenerateOptions {
  tools: readonly Tool[];
  /** `"auto"`, `"none"`, `"required"`, or one tool: by its name, or as OpenAI's interface has it. */
  toolChoice?: string | { type: "function"; function: { name: string } };
  /** Whether a reply may have several calls. By default it may, unless a call is required. */
  parallelToolCalls?: boolean;
}

export type ToolReply = Reply<"tool_calls">;

export interface Reply<OtherReason = never> {
  /** The answer, without the thinking. */
  text: string;
  thinking: string;
  toolCalls: ToolCall[];
  /** The generated tokens, a stop token included. */
  tokenIds: number[];
  finishReason: "stop" | "length" | OtherReason;
  usage: Usage;
  /** The value of a finished reply to `schema` or `json`, and otherwise null. */
  parsed: unknown;
  /** For each of `tokenIds`, if they were asked for. */
  logprobs: Logprob[];
  others: Reply<OtherReason>[];
  /** The name of the adapter that wrote it. */
  adapter: string | null;
  /** Sentences to show the user, such as that memory ran out. */
  notices: string[];
}

/** By the model's own logits, before any penalty, bias, mask or temperature. */
export interface Logprob {
  tokenId: number;
  text: string;
  /** A token may be only part of a character. */
  utf8: Uint8Array;
  logprob: number;
  /** The likeliest tokens in its place, likeliest first. */
  alternatives: Logprob[];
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
export type ReplyEvent<Whole = Reply> =
  | { type: "text"; text: string; tokenCount: number }
  | { type: "thinking"; text: string; tokenCount: number }
  | { type: "done"; reply: Whole };

/** The others come only to a request with `streamArguments`, `tools` or `logprobs`. */
export type AnyEvent<OtherReason = never> =
  | ReplyEvent<Reply<"tool_calls" | OtherReason>>
  | { type: "arguments"; id: string; name: string; text: string; tokenCount: number }
  | { type: "tool_call"; call: ToolCall; tokenCount: number }
  | { type: "logprob"; logprob: Logprob; tokenCount: number };
