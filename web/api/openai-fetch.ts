// A `fetch` that answers for OpenAI's server. It passes no request on to the network.

import { JirdError, named } from "../errors.ts";
import type * as Jird from "../jird.js";
import { call } from "../python.ts";

/** The kinds of request that each keep a model loaded. */
export type Endpoint = "chat" | "embeddings" | "rerank" | "transcriptions" | "speech";
type Pieces = AsyncGenerator<string | Uint8Array>;
/** Python's `respond`, on the model that the body names: a media type, then the pieces of the response. */
export type Respond = (
  path: string,
  endpoint: Endpoint,
  body: Jird.ModelRequest,
  signal: AbortSignal,
) => Pieces;

/** The first that ends a request's path answers it. */
const ROUTES: Record<string, Endpoint> = {
  "chat/completions": "chat",
  completions: "chat",
  responses: "chat",
  embeddings: "embeddings",
  rerank: "rerank",
  "audio/transcriptions": "transcriptions",
  "audio/translations": "transcriptions",
  "audio/speech": "speech",
};

/** As in py/jird/openai/errors.py. Python cannot be asked, since it may be what has failed. */
const FAILURES: Record<string, [status: number, code: string | null]> = {
  RequestError: [400, null],
  UnsupportedError: [400, "unsupported_parameter"],
  ContextError: [400, "context_length_exceeded"],
  SourceError: [404, "model_not_found"],
  RouteError: [404, "unknown_url"],
};

export function fetchFrom(respond: Respond, names: string[]): typeof fetch {
  async function answer(request: Request): Promise<Response> {
    const { pathname } = new URL(request.url);
    const route = Object.entries(ROUTES).find(([path]) => pathname.endsWith(`/${path}`));
    if (route && request.method === "POST") {
      const stopper = new AbortController();
      const body = await readable(
        route[1] === "transcriptions" ? request.formData().then(fieldsOf) : request.json(),
      );
      const pieces = respond(...route, body, AbortSignal.any([request.signal, stopper.signal]));
      const headers = { "content-type": (await pieces.next()).value };
      return new Response(
        streamOf(pieces, () => stopper.abort()),
        { headers },
      );
    }
    const asked = pathname.match(/^.*\/models(?:\/(.+))?$/);
    if (asked && request.method === "GET") {
      const options = { signal: request.signal };
      const cached = await call<Jird.CachedModel[]>("cached_models", [], options);
      const ids = [...names, ...cached.map(({ source }) => source)].filter((id) => !id.startsWith("picked:"));
      const name = asked[1] && decodeURIComponent(asked[1]);
      return Response.json(await call("openai.routes:models", [ids, name ?? null], options));
    }
    const routes = `${Object.keys(ROUTES).join(", ")} and models`;
    throw named("RouteError", `Jird does not answer ${request.method} ${pathname}. It has ${routes}.`);
  }

  return async (input, init) => {
    const request = new Request(input, init);
    try {
      return await answer(request);
    } catch (error) {
      if (!(error instanceof JirdError)) throw error;
      // Asking again would give the same answer.
      const headers = { "x-should-retry": "false" };
      return Response.json(failure(error), { status: FAILURES[error.name]?.[0] ?? 500, headers });
    }
  };
}

function failure({ name, message }: Error) {
  const known = FAILURES[name];
  const type = known ? "invalid_request_error" : "server_error";
  return { error: { message, type, param: null, code: known?.[1] ?? null } };
}

function readable<Body>(body: Promise<Body>): Promise<Body> {
  return body.catch((error) => {
    throw named("RequestError", `The body of the request cannot be read (${error.message}).`);
  });
}

/** The values of a field whose name ends in [] are a list. */
function fieldsOf(form: FormData): object {
  const fields: Record<string, unknown> = {};
  form.forEach((value, key) => {
    if (key.endsWith("[]")) fields[key.slice(0, -2)] = form.getAll(key);
    else fields[key] = value;
  });
  return fields;
}

/** It takes the pieces as they come, so that a body that nobody reads does not hold its model. */
function streamOf(pieces: Pieces, cancel: () => void): ReadableStream<Uint8Array> {
  const encoder = new TextEncoder();
  return new ReadableStream({
    async start(queue) {
      for await (const piece of pieces)
        queue.enqueue(typeof piece === "string" ? encoder.encode(piece) : piece);
      queue.close();
    },
    cancel,
  });
}
