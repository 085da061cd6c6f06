// The chat page. It does one thing at a time, loading or answering, and Stop aborts that thing.

import type { Message } from "../jird.js";
import { byId } from "./dom.ts";
import { chosenModel, suggestModels, unload } from "./picker.ts";
import { Turn } from "./turn.ts";

const prompt = byId<HTMLTextAreaElement>("prompt");
const composer = byId<HTMLFormElement>("composer");
const errorLine = byId("error");

let history: Message[] = [];
let running: AbortController | undefined;

async function perform(task: (signal: AbortSignal) => Promise<unknown>): Promise<void> {
  if (running) return;
  running = new AbortController();
  errorLine.textContent = "";
  showBusy(true);
  try {
    await task(running.signal);
  } catch (error) {
    if (running.signal.aborted) return;
    const { name, message } = error as Error;
    errorLine.textContent = message;
    // After these the device or the worker may be gone. The next message loads the model afresh.
    if (name === "DeviceError" || name === "JirdError") unload();
  } finally {
    running = undefined;
    showBusy(false);
  }
}

function showBusy(busy: boolean): void {
  byId<HTMLFieldSetElement>("choices").disabled = busy;
  byId<HTMLButtonElement>("new-chat").disabled = busy;
  byId("send").hidden = busy;
  byId("stop").hidden = !busy;
}

async function answer(signal: AbortSignal): Promise<void> {
  const question = { role: "user", content: prompt.value };
  prompt.value = "";
  const turn = new Turn(question.content);
  try {
    const model = await chosenModel(signal);
    for await (const event of model.events([...history, question], { signal })) turn.show(event);
    turn.finish();
  } catch (error) {
    if (!(signal.aborted && turn.begun)) {
      // The question goes back to the composer, ahead of whatever has been typed since.
      turn.remove();
      prompt.value = [question.content, prompt.value].filter(Boolean).join("\n");
      throw error;
    }
    turn.finish("stopped");
  }
  history.push(question, { role: "assistant", content: turn.text });
}

composer.onsubmit = (event) => {
  event.preventDefault();
  if (prompt.value.trim()) perform(answer);
  prompt.focus();
};

prompt.onkeydown = (event) => {
  // Safari sends the Enter that confirms an IME composition after its end, marked only by this key code.
  const composing = event.isComposing || event.keyCode === 229;
  if (event.key === "Enter" && !event.shiftKey && !composing) {
    event.preventDefault();
    composer.requestSubmit();
  }
};

byId("picker").onsubmit = (event) => {
  event.preventDefault();
  perform(chosenModel);
};

byId("stop").onclick = () => {
  running?.abort();
  prompt.focus();
};

byId("new-chat").onclick = () => {
  history = [];
  byId("messages").replaceChildren();
  errorLine.textContent = "";
  prompt.focus();
};

perform(suggestModels);
