/**
 * Load a model. The first call starts Python in a worker, which later calls share.
 * @param source A Hugging Face Hub id, or the address of a checkpoint's folder. An address that starts
 * with `.` or `/`, or ends with `/`, is relative to the page.
 */
export function load(source: string | URL, options?: LoadOptions): Promise<Model>;

export interface LoadOptions {
  dtype?: "auto" | "f32" | "f16" | "q8" | "q4";
  /** Room for a prompt and its reply, in tokens. */
  context?: number;
  device?: "auto" | "gpu" | "cpu";
  /** A branch, tag or commit on the Hub. */
  revision?: string;
  /** A Hub access token, for a gated or private model. */
  token?: string;
  onProgress?: (progress: Progress) => void;
  signal?: AbortSignal;
}

export interface Progress {
  phase: "files" | "weights" | "compile";
  /** In the weights phase, `loaded` and `total` are bytes. */
  loaded: number;
  total: number;
}

/** Requests that overlap are answered one after another. */
export interface Model {
  readonly info: ModelInfo;
  readonly tokenizer: Tokenizer;
  /** Answer a conversation, through the model's chat template. */
  chat(messages: readonly Message[], options?: GenerateOptions): Promise<Reply>;
  /** Continue raw text, with no template. */
  complete(text: string, options?: GenerateOptions): Promise<Reply>;
  /** `chat`, as it happens. Leaving the loop aborts the reply. */
  events(messages: readonly Message[], options?: GenerateOptions): AsyncIterable<ReplyEvent>;
  /** The text of `events` alone. */
  stream(messages: readonly Message[], options?: GenerateOptions): AsyncIterable<string>;
  /** A row for each token, as wide as the vocabulary. */
  logits(tokenIds: TokenIds, options?: { signal?: AbortSignal }): Promise<Float32Array[]>;
  /** Free the model's memory. Later calls reject. */
  close(): void;
}

export interface ModelInfo {
  family: string;
  /** What `"auto"` came to, if it was asked for. */
  dtype: string;
  context: number;
  device: "gpu" | "cpu";
  deviceName: string;
  memoryBytes: number;
  /** Sentences to show the user, such as that the model runs without WebGPU. */
  notices: string[];
}

export type TokenIds = readonly number[] | Int32Array | Uint32Array;

export interface Tokenizer {
  encode(text: string, options?: { addSpecialTokens?: boolean }): Promise<number[]>;
  decode(tokenIds: TokenIds, options?: { skipSpecialTokens?: boolean }): Promise<string>;
}

/** An OpenAI-style message. It reaches the chat template as written. */
export interface Message {
  role: string;
  content: string;
}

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

/** Every failure but an abort. `name` is the Python class, such as `"SourceError"` or `"ContextError"`. */
export class JirdError extends Error {}
