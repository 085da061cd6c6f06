"""A bare page with jird.js, whose worker a test can reach into to take away or break what it uses."""

import re

import pytest

# Goes before worker.js. Requests for the Hub go to an imitation or fail: none reaches the real one.
WORKER = """
self.addEventListener("message", async (event) => {
  if (!("code" in event.data)) return;
  event.stopImmediatePropagation();
  const run = (async () => {}).constructor("given", event.data.code);
  const outcome = run(event.data.given).then((result) => ({ result }), (error) => ({ error: `${error}` }));
  event.ports[0].postMessage(await outcome);
});
const undo = [];
self.patch = (object, name, value) => {
  const before = Object.getOwnPropertyDescriptor(object, name);
  undo.push(() => (before ? Object.defineProperty(object, name, before) : delete object[name]));
  Object.defineProperty(object, name, { value, configurable: true });
};
self.unpatch = () => undo.splice(0).reverse().forEach((step) => step());
{
  const { fetch } = self, { instantiateStreaming } = WebAssembly;
  self.fetch = (url, options) =>
    fetch(`${url}`.replace("https://huggingface.co/", self.hub ?? "about:"), options);
  WebAssembly.instantiateStreaming = async (source, imports) => {
    const made = await instantiateStreaming(source, imports);
    self.heap ??= made.instance.exports.memory ?? imports.env.memory;
    return made;
  };
}
"""
PAGE = """<!doctype html><title>Lab</title><input type="file" webkitdirectory><script type="module">
  import * as jird from "./jird.js";
  window.jird = jird;
  window.Worker = class extends Worker {
    constructor(...given) {
      super(...given);
      window.worker = this;
    }
  };
  window.inWorker = (code, given) => new Promise((resolve, reject) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data.result));
    setTimeout(() => reject(new Error("The worker does not answer.")), 60_000);
    worker.postMessage({ code, given }, [port2]);
  });
  window.tryOut = async (source, options) => {
    const model = await jird.load(source, { device: "cpu", dtype: "q8", ...options });
    const rows = await model.logits([74, 105, 114, 100]);
    model.close();
    return { notices: model.info.notices, logits: rows.at(-1).join() };
  };
</script>"""
# What Safari 26 lacks, as far as Chromium can be made to lack it.
LIKE_SAFARI = """
for (const name of ["Suspending", "Suspender", "promising"]) delete WebAssembly[name];
delete ReadableStream.prototype[Symbol.asyncIterator];
delete WorkerNavigator.prototype.deviceMemory;
{
  const { requestAdapter } = GPU.prototype;
  GPU.prototype.requestAdapter = async function (options) {
    const { limits } = await (await requestAdapter.call(this, options)).requestDevice();
    const adapter = await requestAdapter.call(this, options);
    const features = new Set([...adapter.features].filter((name) => !name.includes("subgroup")));
    const requestDevice = async (wanted = {}) => {
      const beyond = Object.entries(wanted.requiredLimits ?? {}).some(([key, n]) => n > limits[key]);
      if (beyond || [...(wanted.requiredFeatures ?? [])].some((name) => !features.has(name))) {
        throw new DOMException("The adapter does not support that.", "OperationError");
      }
      return adapter.requestDevice(wanted);
    };
    return { info: adapter.info, features, limits, requestDevice };
  };
}
"""
REFUSE_OPFS = (
    "patch(navigator.storage, 'getDirectory', () => Promise.reject(new DOMException('', 'SecurityError')))"
)


def lab_files(site_files):
    return site_files | {"index.html": PAGE.encode(), "worker.js": WORKER.encode() + site_files["worker.js"]}


class Lab:
    def __init__(self, page):
        self.page = page

    def run(self, body, given=None):
        """Runs the body of an async function in the page."""
        return self.page.evaluate(f"async (given) => {{ {body} }}", given)

    def in_worker(self, body, given=None):
        return self.run("return await inWorker(...given)", [body, given])

    def try_out(self, source, **options):
        return self.run("return await tryOut(...given)", [source, options])

    def logits(self, source, **options):
        return self.try_out(source, **options)["logits"]

    def fails(self, message, source, **options):
        """Gives the name of the error."""
        failure = self.run("return await tryOut(...given).then(() => null, String)", [source, options])
        if not re.search(message, failure or ""):
            pytest.fail(f"{failure!r} does not say {message!r}")
        return failure.partition(":")[0]

    def cached(self):
        return self.run("return await jird.cachedModels()")

    def clear(self):
        self.in_worker("unpatch()")
        self.run("for (const { id } of await jird.cachedModels()) await jird.deleteCached(id)")
