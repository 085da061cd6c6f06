// A user's own Python: in the page's worker, or in one that can be ended.

import { Connection, Remote } from "../connection.ts";
import { named } from "../errors.ts";
import type * as Jird from "../jird.js";
import { call, locate, located } from "../python.ts";

const RUN = "host.browser.playground:run";

export const runPython: typeof Jird.runPython = async (code, { models, ...options } = {}) => {
  if (!options.isolated) {
    if (models)
      throw named("RequestError", "`models` is for isolated code. Put a loaded model in `globals`.");
    return call(RUN, [code], options);
  }
  options.signal?.throwIfAborted();
  const [python, globals] = [new Remote(new Connection()), { ...options.globals }];
  try {
    for (const [name, { source, ...given }] of Object.entries(models ?? {})) {
      globals[name] = await python.call("load", [locate(source)], {
        ...located(given),
        signal: options.signal,
      });
    }
    return await python.call(RUN, [code], { ...options, globals });
  } finally {
    python.connection.terminate("The code has ended.");
  }
};
