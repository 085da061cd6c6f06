import type { ClassifyOptions, EmbedOptions, NoticeOptions, Span } from "./types/embedding.js";
import type {
  AnyEvent,
  GenerateOptions,
  Messages,
  RepetitionOptions,
  Reply,
  ReplyEvent,
  SamplingSettings,
  Tool,
  ToolOptions,
  ToolReply,
} from "./types/generation.js";
import type { Inspection, InspectOptions, Prediction } from "./types/inspection.js";
import type { Audio, SpeakOptions, TranscribeOptions, Transcript } from "./types/speech.js";
import type { Metrics } from "./types/training.js";

export * from "./types/documents.js";
export * from "./types/embedding.js";
export * from "./types/generation.js";
export * from "./types/inspection.js";
export * from "./types/openai.js";
export * from "./types/speech.js";
export * from "./types/training.js";

/** Load a model. The first call starts Python in a worker, which later calls share. */
export function load(source: Source, options?: LoadOptions): Promise<Model>;

/** What `load` would choose, fetch and take up. It fetches no weight, and refuses what `load` would. */
export function estimate(source: Source, options?: EstimateOptions): Promise<Estimate>;

/** The models that this origin has kept, newest first. */
export function cachedModels(): Promise<CachedModel[]>;

/** Delete one of `cachedModels()`. A model that is loaded goes on working. */
export function deleteCached(id: string): Promise<void>;

/** Ask the browser not to evict this origin's storage. It may ask the user. Gives whether it agreed. */
export function persist(): Promise<boolean>;

/** Start Python ahead of need. */
export function start(): Promise<void>;

/**
 * Run Python in the worker, with `await` allowed at its top level. Gives the `repr` of the last line's value.
 * A model among `globals` is the Python one. What the code raises becomes a `PythonError` with its traceback.
 */
export function runPython(code: string, options?: PythonOptions): Promise<string | null>;

export interface PythonOptions {
  globals?: Record<string, unknown>;
  onOutput?: (text: string) => void;
  /** Gives the code a function `plot`, for `run.train(on_metrics=plot)`. */
  onPlot?: (metrics: Metrics) => void;
  /** Run in a new worker, which ends with the code. Then `signal` stops even a loop that never awaits. */
  isolated?: boolean;
  /** Globals for isolated code: models that are loaded into its worker. */
  models?: Record<string, { source: Source } & LoadOptions>;
  signal?: AbortSignal;
}

/** A report on this device, to paste into a bug. Its keys are in snake_case. */
export function doctor(): Promise<Record<string, unknown>>;

/** Load a model, time it and close it. The keys of the report are in snake_case. */
export function bench(source: Source, options?: BenchOptions): Promise<Record<string, unknown>>;

/**
 * A Hugging Face Hub id or page address, the address of a checkpoint's folder or GGUF file, or files that
 * the user picked. An address that starts with `.` or `/`, or ends with `/`, is relative to the page.
 */
export type Source = string | URL | File | File[] | FileList;

export interface EstimateOptions {
  dtype?: "auto" | "f32" | "f16" | "q8" | "q4";
  /** `"q8"` halves the memory of the context. */
  kvDtype?: "auto" | "q8";
  /** The most tokens of a prompt and its reply. Memory is taken only as they are used. */
  context?: number;
  device?: "auto" | "gpu" | "cpu";
  /** A branch, tag or commit on the Hub. */
  revision?: string;
  /** A Hub access token, for a gated or private model. */
  token?: string;
  /** Where a model that speaks finds its audio codec, if not on the Hub. */
  codec?: Source;
  /** Make no request: reject with a `SourceError` if the cache lacks something. */
  localFilesOnly?: boolean;
  signal?: AbortSignal;
  /** `estimate` reports only that its requests are stalled, and that they go on. */
  onProgress?: (progress: Progress) => void;
}

export interface LoadOptions extends EstimateOptions {
  /** A LoRA in PEFT's format, the name of one that comes with the model, or `false` for none. */
  adapter?: Source | false;
  /** Look for a newer version of a model that is cached. */
  refresh?: boolean;
}

export interface BenchOptions extends LoadOptions {
  /** Also time each kernel. */
  profile?: boolean;
}

export interface Estimate {
  dtype: string;
  context: number;
  /** Of the weights that are still to fetch. */
  downloadBytes: number;
  /** Of the weights, and of a KV cache for the given `context` or else 4,096 tokens. */
  memoryBytes: number;
  task: Task;
}

export interface CachedModel {
  id: string;
  /** What `load` takes to open it again. That of picked files starts with `picked:`. */
  source: string;
  dtype: string;
  nbytes: number;
  /** If not, the next load resumes the download. */
  complete: boolean;
}

export interface Progress {
  /** `python` comes only if Python is not running yet, and `prefill` only to a request with a long prompt. */
  phase: "python" | "files" | "weights" | "compile" | "prefill";
  /** `loaded` and `total` are bytes of weights, or tokens of a prompt. */
  loaded: number;
  total: number;
  /** Why the download is not advancing: a request failed, or the server limits requests (HTTP 429). */
  stalled?: "retry" | "rate_limit" | null;
  /** While it is stalled, the longest that the wait may still take. */
  waitSeconds?: number;
}

/** Replies that overlap are decoded together. */
export interface Model {
  readonly info: ModelInfo;
  readonly tokenizer: Tokenizer;
  /** Answer a conversation, through the model's chat template. */
  chat(
    messages: Messages,
    options: RepetitionOptions & ToolOptions,
  ): Promise<Reply<"tool_calls" | "repetition">>;
  chat(messages: Messages, options: RepetitionOptions): Promise<Reply<"repetition">>;
  chat(messages: Messages, options: ToolOptions): Promise<ToolReply>;
  chat(messages: Messages, options?: GenerateOptions): Promise<Reply>;
  /** Continue raw text, with no template. */
  complete(text: string, options: RepetitionOptions): Promise<Reply<"repetition">>;
  complete(text: string, options?: GenerateOptions): Promise<Reply>;
  /** `chat`, as it happens. Leaving the loop aborts the reply. */
  events(
    messages: Messages,
    options: RepetitionOptions & (ToolOptions | { logprobs: number | true }),
  ): AsyncIterable<AnyEvent<"repetition">>;
  events(messages: Messages, options: RepetitionOptions): AsyncIterable<ReplyEvent<Reply<"repetition">>>;
  events(
    messages: Messages,
    options: ToolOptions | (GenerateOptions & { logprobs: number | true }),
  ): AsyncIterable<AnyEvent>;
  events(messages: Messages, options?: GenerateOptions): AsyncIterable<ReplyEvent>;
  /** The text of `events` alone. */
  stream(
    messages: Messages,
    options?: GenerateOptions | ToolOptions | RepetitionOptions,
  ): AsyncIterable<string>;
  /** A row for each token, as wide as the vocabulary. */
  logits(tokenIds: TokenIds, options?: { signal?: AbortSignal }): Promise<Float32Array[]>;
  /** Predictions, attention and hidden states for a text, a chat or token ids. */
  inspect(prompt: string | Messages | TokenIds, options?: InspectOptions): Promise<Inspection>;
  /** What the model would predict from each of these rows, were it the last layer's output. */
  lens(hiddenStates: readonly Float32Array[], options?: Omit<InspectOptions, "start">): Promise<Prediction[]>;
  /** A vector for each text. */
  embed(texts: readonly string[] | string, options?: EmbedOptions): Promise<Float32Array[]>;
  /** For each text, the probability of each label. */
  classify(texts: readonly string[] | string, options?: ClassifyOptions): Promise<Record<string, number>[]>;
  /** How well each text answers the query, as the model's raw logit. */
  rerank(query: string, texts: readonly string[] | string, options?: NoticeOptions): Promise<Float32Array>;
  /** For each text, its labelled spans, such as the names in it. */
  tag(texts: readonly string[] | string, options?: { signal?: AbortSignal }): Promise<Span[][]>;
  /** What is said in an audio file, or in samples of one channel. */
  transcribe(audio: Blob | Float32Array, options?: TranscribeOptions): Promise<Transcript>;
  speak(text: string, options?: SpeakOptions): Promise<Audio>;
  /** `speak`, in chunks as they are made. */
  streamSpeech(text: string, options?: SpeakOptions): AsyncIterable<Audio>;
  /** Make an adapter the active one: that at a source, or one of `adapters()`. */
  attach(adapter: Source, options?: { name?: string; signal?: AbortSignal }): Promise<void>;
  /** Go back to the base. The adapter stays one of `adapters()`. */
  detach(): Promise<void>;
  adapters(): Promise<string[]>;
  /** The name of the active one. */
  adapter(): Promise<string | null>;
  /** Free the model's memory. Later calls reject. */
  close(): void;
}

export interface ModelInfo {
  /** The same however it was spelled, and as `cachedModels()` lists it. */
  source: string;
  family: string;
  /** What `"auto"` came to, if it was asked for. */
  dtype: string;
  context: number;
  device: "gpu" | "cpu";
  deviceName: string;
  /** Of the weights and the KV cache, when the last request ended. */
  memoryBytes: number;
  /** Sentences to show the user, such as that the model runs without WebGPU. */
  notices: string[];
  /** Whether messages may hold images. */
  vision: boolean;
  task: Task;
  /** Whether it has a chat template. A language model without one only continues text. */
  chat: boolean;
  /** Whether the `thinking` option switches its thinking on and off. */
  thinking: boolean;
  /** The family's published settings, if the repository has none. Spread them into a request's options. */
  sampling: SamplingSettings | null;
  /** The same, for a request with thinking. */
  thinkingSampling: SamplingSettings | null;
}

export type Task = "generate" | "embed" | "classify" | "rerank" | "tag" | "transcribe" | "speak";

export type TokenIds = readonly number[] | Int32Array | Uint32Array;

export interface Tokenizer {
  encode(text: string, options?: { addSpecialTokens?: boolean }): Promise<number[]>;
  decode(tokenIds: TokenIds, options?: { skipSpecialTokens?: boolean }): Promise<string>;
  /** The prompt of a conversation, as in transformers: its text, its ids, or its ids with a mask. */
  applyChatTemplate(messages: Messages, options: ChatTemplateOptions & { tokenize: false }): Promise<string>;
  applyChatTemplate(
    messages: Messages,
    options: ChatTemplateOptions & { returnDict: false },
  ): Promise<number[]>;
  applyChatTemplate(
    messages: Messages,
    options?: ChatTemplateOptions,
  ): Promise<{ inputIds: number[]; attentionMask: number[] }>;
}

export interface ChatTemplateOptions {
  tools?: readonly Tool[];
  documents?: readonly Record<string, string>[];
  /** The text of another template, or the name of one that the model has. */
  chatTemplate?: string;
  addGenerationPrompt?: boolean;
  continueFinalMessage?: boolean;
  /** Any other option is a variable of the template: `enableThinking` is its `enable_thinking`. */
  [variable: string]: unknown;
}

/** Every failure but an abort. `name` is the Python class, such as `"SourceError"` or `"ContextError"`. */
export class JirdError extends Error {}
