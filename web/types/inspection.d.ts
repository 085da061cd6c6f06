export interface InspectOptions {
  /** How many candidates each prediction lists. 5 by default. */
  top?: number;
  /** The first token to report on. -1 is the last, which is all that a step of generation adds. */
  start?: number;
  signal?: AbortSignal;
}

/** A model at work on some tokens. All but `tokenIds` and `tokens` have a row for each token from `start`. */
export interface Inspection {
  tokenIds: number[];
  /** The text of each token. A part of a character is written as its bytes, such as `\xe2`. */
  tokens: string[];
  start: number;
  /** Of the token after each. */
  predictions: Prediction[];
  /** [layer][row]: the embeddings, then what leaves each layer. */
  hiddenStates: Float32Array[][];
  /** [layer][head][row]: the share of each token. null for a layer without attention. */
  attention: (Float32Array[][] | null)[];
}

export interface Prediction {
  /** The likeliest first. */
  candidates: Candidate[];
  /** In nats. */
  entropy: number;
  /** The probability that it gave to the token that does follow, if one does. */
  actual: number | null;
}

export interface Candidate {
  id: number;
  text: string;
  probability: number;
}
