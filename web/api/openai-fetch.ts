// A `fetch` that answers for OpenAI's server. It passes no request on to the network.

import { JirdError, named } from "../errors.ts";
import type * as Jird from "../jird.js";
import { call } from "../python.ts";

/** By the name of the error. Any other is a failure of ours. */
const FAILURES: Record<string, [status: number, code: string | null]> = {
  RequestError: [400, null],
  UnsupportedError: [400, "unsupported_parameter"],
  ContextError: [400, "context_length_exceeded"],
  SourceError: [404, "model_not_found"],
  RouteError: [404, "unknown_url"],
};

export function fetchFrom(client: Omit<Jird.OpenAI, "fetch">, names: string[]): typeof fetch {
  async function answer(request: Request): Promise<Response> {
    const { pathname } = new URL(request.url);
    const is = (method: string, path: string) => request.method === method && pathname.endsWith(path);
    const stopper = new AbortController();
    const options = { signal: AbortSignal.any([request.signal, stopper.signal]) };
    if (is("POST", "/chat/completions")) {
      const result = await client.chat.completions.create(await readable(request.json()), options);
      if (!(Symbol.asyncIterator in result)) return Response.json(result);
      return events(result, options.signal, () => stopper.abort());
    }
    if (is("POST", "/embeddings")) {
      return Response.json(await client.embeddings.create(await readable(request.json()), options));
    }
    if (is("POST", "/audio/transcriptions")) {
      const body = fieldsOf(await readable(request.formData()));
      const result = await client.audio.transcriptions.create(body, options);
      return typeof result === "string" ? new Response(result) : Response.json(result);
    }
    if (is("GET", "/models")) {
      const cached = (await call<Jird.CachedModel[]>("cached_models", [], options)).map(
        ({ source }) => source,
      );
      const ids = [...new Set([...names, ...cached])].filter((id) => !id.startsWith("picked:"));
      const data = ids.map((id) => ({ id, object: "model", created: 0, owned_by: "jird" }));
      return Response.json({ object: "list", data });
    }
    const routes = "chat/completions, embeddings, audio/transcriptions and models";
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

/** A form has only strings and files. */
function fieldsOf(form: FormData): Jird.TranscriptionRequest {
  const fields: Record<string, unknown> = {};
  form.forEach((value, key) => {
    if (key.endsWith("[]")) fields[key.slice(0, -2)] = form.getAll(key);
    else if (key === "stream") fields[key] = value === "true";
    else fields[key] = key === "temperature" && Number.isFinite(Number(value)) ? Number(value) : value;
  });
  return fields as Jird.TranscriptionRequest;
}

/** Server-sent events. A failure after the first is sent as an event too. */
function events(chunks: AsyncIterable<object>, signal: AbortSignal, cancel: () => void): Response {
  const body = new ReadableStream<string>({
    async start(queue) {
      try {
        for await (const chunk of chunks) queue.enqueue(`data: ${JSON.stringify(chunk)}\n\n`);
      } catch (error) {
        if (signal.aborted) return queue.error(signal.reason);
        queue.enqueue(`data: ${JSON.stringify(failure(error as Error))}\n\n`);
      }
      queue.enqueue("data: [DONE]\n\n");
      queue.close();
    },
    cancel,
  });
  const headers = { "content-type": "text/event-stream" };
  return new Response(body.pipeThrough(new TextEncoderStream()), { headers });
}
