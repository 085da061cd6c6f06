"""Training through jird.js: both kinds of storage, zips that leave and come back, and adapters."""

import io
import zipfile

import numpy as np
import pytest
import torch
import transformers
from lab import REFUSE_OPFS
from training_gate import GATE

pytestmark = pytest.mark.full

PREPARE = """
window.book = new File(["The cat sat on the mat. ".repeat(200)], "book.txt");
window.sizes = { layers: 1, width: 32, heads: 2, context: 16, batch: 2, vocab: 270, lr: 0.02 };
window.lastLogits = async (source, options) => {
  const model = await jird.load(source, { device: "cpu", ...options });
  const rows = await model.logits([74, 105, 114, 100]);
  model.close();
  return Array.from(rows.at(-1));
};
"""
TIME_REPORTS = """
const { postMessage } = self;
self.reports = [];
self.postMessage = (message, options) => {
  if (message.json.includes('"onStep"')) reports.push(Date.now());
  postMessage(message, options);
};
"""


@pytest.mark.parametrize(
    ("browser", "device", "storage"), [("chromium", "gpu", "OPFS"), ("firefox", "cpu", "IndexedDB")]
)
def test_a_run_outlives_its_tab_and_its_zip_opens_anywhere(open_lab, tmp_path, browser, device, storage):
    def prepare():
        lab.run(GATE + PREPARE + "await jird.start()")
        if storage == "IndexedDB":
            lab.in_worker(REFUSE_OPFS)

    options = {"steps": 20, "logEvery": 5, "checkpointEvery": 4, "sampleTokens": 4, "device": device}
    with open_lab(browser) as lab:
        prepare()
        whole = lab.run(
            """
            const whole = await jird.train.start(book, { out: "whole", ...sizes, ...given });
            const { step } = await whole.train({ steps: 1 });
            const pauseAt5 = ({ step }) => {
              if (step !== 5) return;
              whole.pause();
              gate(null);
            };
            gate(5);
            const paused = await whole.train({ onStep: pauseAt5 });
            await whole.train();
            whole.close();
            const cut = await jird.train.start([book], { out: "cut é/", ...sizes, ...given });
            gate(10);
            await new Promise((resolve) => cut.train({ onStep: ({ step }) => step === 10 && resolve() }));
            worker.terminate();
            gate(null);
            return { steps: [step, paused.step], history: whole.history };
            """,
            options,
        )
        assert whole["steps"] == [1, 5]
        losses = [each["validationLoss"] for each in whole["history"]]
        assert losses == sorted(losses, reverse=True) and losses[-1] < np.log(270) / 2

        lab.page.reload()
        prepare()
        found = lab.run(
            """
            const [listed] = await jird.train.runs();
            const run = await jird.train.resume(listed.name);
            const { source } = await run.train();
            run.close();
            const zip = new File([await jird.train.download(listed.name)], "model.zip");
            const logits = [];
            for (const each of [source, zip, "trained:whole"]) logits.push(await lastLogits(each));
            for (const { name } of await jird.train.runs()) await jird.train.remove(name);
            const bytes = Array.from(new Uint8Array(await zip.arrayBuffer()));
            return { listed, history: run.history, logits, bytes, left: await jird.train.runs() };
            """
        )
    assert found["listed"]["name"] == "cut é" and found["listed"]["step"] == 8 and found["left"] == []
    for key in ("step", "loss", "validationLoss", "sample"):
        assert [each[key] for each in found["history"]] == [each[key] for each in whole["history"]]
    assert found["logits"][0] == found["logits"][1] == found["logits"][2]
    zipfile.ZipFile(io.BytesIO(bytes(found["bytes"]))).extractall(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([[74, 105, 114, 100]]))
    np.testing.assert_allclose(found["logits"][0], theirs.logits[0, -1].detach(), atol=1e-4)


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_a_pause_gets_through_to_a_worker_that_only_trains(open_lab, browser):
    """The run has no end in sight, and no log point or checkpoint at which the worker would wait."""
    with open_lab(browser) as lab:
        lab.run(PREPARE + "await jird.start()")
        lab.in_worker(TIME_REPORTS)
        paused = lab.run(
            """
            const never = { steps: 1e7, logEvery: 1e7, checkpointEvery: 1e7 };
            const run = await jird.train.start(book, { out: "endless", device: "cpu", ...sizes, ...never });
            let reports = 0, paused;
            const onStep = () => {
              if (++reports !== 10) return;
              run.pause();
              paused = Date.now();
            };
            await run.train({ onStep });
            return paused;
            """
        )
        assert sum(time > paused for time in lab.in_worker("return reports")) <= 2


def test_a_lora_is_trained_attached_and_merged(open_lab, address):
    with open_lab("chromium") as lab:
        lab.run(PREPARE)
        found = lab.run(
            """
            const messages = [{ role: "user", content: "Who?" }, { role: "assistant", content: "Zorb." }];
            const options = { out: "fact", base: given, lora: 4, steps: 30, lr: 0.01, device: "cpu" };
            const run = await jird.train.start([{ messages }], options);
            const { source } = await run.train();
            run.close();
            const model = await jird.load(source, { device: "cpu" });
            const ask = async () => (await model.chat(messages.slice(0, 1), { maxTokens: 8 })).text;
            const replies = [await ask()];
            await model.detach();
            replies.push(await ask());
            await model.attach(new File([await jird.train.download("fact")], "fact.zip"), { name: "zip" });
            replies.push(await ask());
            const merged = await jird.train.merge(source, { out: "merged" });
            const logits = [await lastLogits(merged), await lastLogits(given, { adapter: source })];
            const refusal = await jird.train.start(book, { out: "fact" }).catch(String);
            return { replies, logits, refusal, names: [await model.adapters(), await model.adapter()] };
            """,
            f"{address}models/tiny/",
        )
    assert found["replies"][0] == found["replies"][2] == "Zorb." != found["replies"][1]
    assert found["names"] == [["default", "zip"], "zip"] and "already holds" in found["refusal"]
    np.testing.assert_allclose(*found["logits"], atol=1e-4)
