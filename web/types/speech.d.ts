export interface TranscribeOptions {
  /** A code such as `"en"`. A model that knows several languages detects it otherwise. */
  language?: string;
  /** Of bare samples; 16,000 by default. A file has its own. */
  sampleRate?: number;
  /** Called with each segment of a long recording as it is done. */
  onSegment?: (segment: Segment) => void;
  /** Whisper's own segments, and with `"word"` their words too. Otherwise a segment is up to 30 s. */
  timestamps?: "segment" | "word";
  /** Write English, whatever is spoken. */
  translate?: boolean;
  /** Text that Whisper takes to have come before, such as names in their right spelling. */
  prompt?: string;
  signal?: AbortSignal;
}

export interface Transcript {
  text: string;
  segments: Segment[];
  language: string | null;
  /** Nobody spoke, so `text` is empty. */
  noSpeech: boolean;
  /** The length of the recording. */
  seconds: number;
  /** Why a part of the file, or of the prompt, may be missing. */
  notices: string[];
  /** The segments as a SubRip file. */
  srt(): Promise<string>;
  /** The segments as a WebVTT file, which a `<track>` takes. */
  vtt(): Promise<string>;
}

export interface Segment {
  /** Seconds into the recording. */
  start: number;
  end: number;
  text: string;
  tokenIds: number[];
  /** Empty without `timestamps: "word"`. */
  words: Word[];
}

export interface Word {
  /** With its punctuation, and without spaces around it. */
  text: string;
  start: number;
  end: number;
}

export interface SpeakOptions {
  /** One of the model's tags for a language or an accent, such as `"en_us"`. */
  language?: string;
  /** A speaker embedding. Without one, the model makes up a voice for each sentence. */
  speaker?: readonly number[] | Float32Array;
  temperature?: number;
  topK?: number;
  topP?: number;
  repetitionPenalty?: number;
  seed?: number;
  /** For each sentence. Fifty make a second. */
  maxTokens?: number;
  signal?: AbortSignal;
}

/** One channel, from -1 to 1. */
export interface Audio {
  samples: Float32Array<ArrayBuffer>;
  sampleRate: number;
  /** A WAV file of 16-bit samples. */
  wav(): Promise<Blob>;
}
