import type { LoadOptions, Model, Source } from "../jird.js";

/** OpenAI's interface, answered on this device. A request's `model` is loaded when it is first named. */
export function openai(options?: OpenAIOptions): OpenAI;

/** These four are those of an `openai()` with no options. */
export const chat: OpenAI["chat"];
export const embeddings: OpenAI["embeddings"];
export const audio: OpenAI["audio"];
export const fetch: OpenAI["fetch"];

export interface OpenAIOptions extends Omit<LoadOptions, "signal"> {
  /** What each name in a request stands for, and `"*"` any other. Otherwise a name is a source. */
  models?: Record<string, Source | Model>;
}

export interface OpenAI {
  chat: {
    completions: {
      create(
        body: ChatRequest & { stream: true },
        options?: RequestOptions,
      ): Promise<AsyncIterable<ChatChunk>>;
      create(body: ChatRequest & { stream?: false }, options?: RequestOptions): Promise<ChatCompletion>;
      create(body: ChatRequest, options?: RequestOptions): Promise<ChatCompletion | AsyncIterable<ChatChunk>>;
    };
  };
  embeddings: { create(body: EmbeddingRequest, options?: RequestOptions): Promise<Embeddings> };
  audio: {
    transcriptions: {
      create(
        body: TranscriptionRequest & { response_format?: "json" | "verbose_json" },
        options?: RequestOptions,
      ): Promise<Transcription>;
      create(body: TranscriptionRequest, options?: RequestOptions): Promise<Transcription | string>;
    };
  };
  /** For OpenAI's own client, or any other that takes a `fetch`. */
  fetch: typeof globalThis.fetch;
  /** Close the models that this has loaded. */
  close(): void;
}

export interface RequestOptions {
  signal?: AbortSignal;
}

/** The other fields are OpenAI's, in snake_case. */
export interface ModelRequest {
  model: string | Model;
  [field: string]: unknown;
}

export type ChatRequest = ModelRequest & { messages: readonly object[]; stream?: boolean };
export type EmbeddingRequest = ModelRequest & { input: string | readonly string[] };
export type TranscriptionRequest = ModelRequest & { file: Blob };

export interface ChatMessage {
  role: "assistant";
  content: string | null;
  refusal: null;
  reasoning_content?: string;
  /** `arguments` is JSON. In a chunk, each call is whole and has an `index`. */
  tool_calls?: {
    id: string;
    type: "function";
    index?: number;
    function: { name: string; arguments: string };
  }[];
}

export interface ChatLogprob {
  token: string;
  logprob: number;
  bytes: number[];
}

export interface ChatChoice {
  index: number;
  finish_reason: "stop" | "length" | "tool_calls" | null;
  logprobs: { content: (ChatLogprob & { top_logprobs: ChatLogprob[] })[]; refusal: null } | null;
}

export interface ChatCompletion {
  id: string;
  object: "chat.completion";
  created: number;
  model: string;
  choices: (ChatChoice & { message: ChatMessage })[];
  usage: {
    prompt_tokens: number;
    completion_tokens: number;
    total_tokens: number;
    prompt_tokens_details: { cached_tokens: number };
  };
}

export interface ChatChunk extends Pick<ChatCompletion, "id" | "created" | "model"> {
  object: "chat.completion.chunk";
  choices: (ChatChoice & { delta: Partial<ChatMessage> })[];
  /** In a last chunk with no choices, if `stream_options.include_usage` asks for it. */
  usage?: ChatCompletion["usage"];
}

export interface Embeddings {
  object: "list";
  model: string;
  /** With `encoding_format: "base64"`, each is a string instead. */
  data: { object: "embedding"; index: number; embedding: number[] }[];
  usage: { prompt_tokens: number; total_tokens: number };
  /** Jird's own: that a text was truncated, or that `prompt_name` had no effect. */
  notices?: string[];
}

/** All but `text` and `notices` come with `verbose_json`. */
export interface Transcription {
  text: string;
  /** Jird's own: why a part of the file may be missing. */
  notices?: string[];
  language?: string | null;
  duration?: number;
  /** With `timestamp_granularities: ["word"]`. */
  words?: { word: string; start: number; end: number }[];
  segments?: {
    id: number;
    seek: number;
    start: number;
    end: number;
    text: string;
    tokens: number[];
    temperature: number;
    avg_logprob: number;
    compression_ratio: number;
    no_speech_prob: number;
  }[];
}
