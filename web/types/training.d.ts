import type { Progress } from "../jird.js";

/** Training, as `jird.train` in Python. Runs and their models are kept in this origin's storage, by name. */
export namespace train {
  /**
   * Read the data, make the tokenizer and the model, and compile. No step is taken until `run.train()`.
   * If `out` names a run of the same data and options, that one goes on from its last checkpoint.
   */
  function start(data: TrainingData, options: TrainOptions & StartOptions): Promise<Run>;
  /** Open a run at its last checkpoint. It needs no file again. The learning rate and the logging may change. */
  function resume(name: string, options?: Partial<TrainOptions> & ResumeOptions): Promise<Run>;
  /** What `start` would make and take up, with no data. It refuses what cannot fit. */
  function estimate(
    options?: Omit<TrainOptions, "out"> & Omit<ResumeOptions, "onProgress">,
  ): Promise<RunEstimate>;
  /** What a run would find in each file. One that it would refuse has a `problem`. */
  function describe(
    files: TrainingData,
    options?: { column?: ColumnChoice; signal?: AbortSignal },
  ): Promise<DataFile[]>;
  /** A run's log points, up to its last checkpoint. */
  function history(name: string): Promise<Metrics[]>;
  /** Newest first. */
  function runs(): Promise<RunInfo[]>;
  /** Delete a run with its checkpoint and its saved model. */
  function remove(name: string): Promise<void>;
  /** A run's saved model as a zip of a Hugging Face folder, or of a PEFT adapter. */
  function download(name: string): Promise<Blob>;
  /** Save a model with an adapter added into its weights. Gives what `load` takes. */
  function merge(adapter: string, options: { out: string; base?: string; token?: string }): Promise<string>;
}

/** Files, or texts and chats as they would stand in a JSON file. */
export type TrainingData =
  File | File[] | FileList | readonly ({ text: string } | { messages: readonly object[] })[];

/** The column of a text, or those of a question and its answer. */
export type Columns = string | readonly string[];
/** For all files, or by a file's name, where "*" stands for the rest and `[]` leaves a file out. */
export type ColumnChoice = Columns | Record<string, Columns>;

export interface DataFile {
  name: string;
  texts: number;
  chats: number;
  characters: number;
  /** Those that `column` could name. */
  columns: string[];
  /** What was read. */
  column: string | null;
  preview: string;
  /** What was left out, and why. */
  skipped: string;
  /** Why it cannot be trained on. */
  problem: string;
}

export interface TrainProgress extends Omit<Progress, "phase"> {
  phase: "data" | Exclude<Progress["phase"], "python">;
}

export interface StartOptions extends ResumeOptions {
  /** With `false`, any run that has this name is refused. */
  resume?: boolean;
  /** Called once the data is read, and before any weight is fetched. */
  onEstimate?: (estimate: RunEstimate) => void;
}

export interface ResumeOptions {
  onProgress?: (progress: TrainProgress) => void;
  /** A Hub access token, for a gated base. It is not stored. */
  token?: string;
  signal?: AbortSignal;
}

/** What is left out comes from `size`, or has a default that suits the kind of run. */
export interface TrainOptions {
  /** The run's name. */
  out: string;
  arch?: "nanogpt-v1" | "nanogpt-v2" | "llama" | "qwen3";
  size?: "tiny" | "small" | "medium" | "large";
  layers?: number;
  width?: number;
  heads?: number;
  tokenizer?: "bpe" | "char";
  vocab?: number;
  /** The standard deviation of the first weights. */
  initStd?: number;
  /** The model to fine-tune, in place of all from `arch` to `initStd`: a string that `load` takes. */
  base?: string;
  revision?: string;
  /** The rank of an adapter, which is trained in place of the base. */
  lora?: number;
  loraAlpha?: number;
  /** Train these layers alone. -1 is the last. */
  trainLayers?: number[];
  /** Of the base's frozen matrices. */
  dtype?: "auto" | "f32" | "f16" | "q8" | "q4";
  context?: number;
  batch?: number;
  accumulate?: number;
  steps?: number;
  optimizer?: "muon" | "adamw";
  /** Takes from each matrix's gradient its part along the weights. */
  orthograd?: boolean;
  lr?: number;
  warmup?: number;
  weightDecay?: number;
  clip?: number;
  dropout?: number;
  layerDrop?: number;
  labelSmoothing?: number;
  mixedPrecision?: boolean;
  recompute?: boolean;
  seed?: number;
  /** The share of the data that is held out. */
  validation?: number;
  column?: ColumnChoice;
  logEvery?: number;
  checkpointEvery?: number;
  /** What sample text starts from. */
  prompt?: string;
  sampleTokens?: number;
  device?: "auto" | "gpu" | "cpu";
}

export interface Run {
  /** Kept up to date. */
  readonly info: RunInfo;
  /** Every log point so far, those before a `resume` too. */
  readonly history: readonly Metrics[];
  /**
   * Take so many steps, by default all that are left. It resolves then, or after `pause()`, with a checkpoint
   * written and the model saved, so `load(info.source)` works. Call it again to go on.
   */
  train(options?: {
    steps?: number;
    onMetrics?: (metrics: Metrics) => void;
    /** Called about twice a second, or after each step if those are slower. */
    onStep?: (info: RunInfo) => void;
    signal?: AbortSignal;
  }): Promise<RunInfo>;
  pause(): void;
  /** Cancel the run and free its memory. Its last checkpoint stays. */
  close(): void;
}

export interface RunInfo {
  name: string;
  /** What `load` takes, once a model is saved. For an adapter, that loads its base too. */
  source: string | null;
  /** The architecture, or the base. */
  model: string;
  adapter: boolean;
  step: number;
  steps: number;
  context: number;
  /** Those that are trained. */
  parameters: number;
  nbytes: number;
  /** Seconds since 1970. */
  updated: number;
  /** That of the model at `source`. After a cancel or a crash it is behind, until `train({ steps: 0 })`. */
  savedStep: number | null;
  /** What a user should know about how the data is used, such as that chats are cut to fit the context. */
  notices: string[];
  /** The names of its first few files. */
  data: string;
  /** At the last log point. */
  loss: number | null;
  /** The rate to resume with, if it has diverged since its last checkpoint. */
  advisedLr: number | null;
  /** While the run is open, from its first step on. */
  secondsLeft: number | null;
}

export interface RunEstimate {
  parameters: number;
  memoryBytes: number;
  downloadBytes: number;
  /** The options with every default filled in. */
  options: Record<string, unknown>;
  /** Roughly, for all steps on the CPU. null on a GPU, whose speed only a first step tells. */
  seconds: number | null;
}

export interface Metrics {
  step: number;
  steps: number;
  loss: number;
  /** null if nothing is held out. Perplexity and accuracy are then those of the training batches. */
  validationLoss: number | null;
  perplexity: number;
  accuracy: number;
  gradientNorm: number;
  learningRate: number;
  tokensPerSecond: number;
  memoryBytes: number;
  secondsLeft: number;
  sample: string | null;
}
