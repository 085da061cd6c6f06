// A question and its reply, as shown in the conversation.

import type { ReplyEvent } from "../jird.js";
import { byId, element } from "./dom.ts";

const scroller = byId("scroller");

export class Turn {
  /** The reply so far, without its thinking. */
  text = "";

  #question: HTMLElement;
  #thoughts = element("p", "");
  #thinking = element("details", "thinking", element("summary", "", "Thinking"), this.#thoughts);
  #answer = element("p", "text");
  #speed = element("p", "speed");
  #reply = element("article", "assistant", this.#answer, this.#speed);
  #first: { time: number; tokenCount: number } | undefined;

  constructor(question: string) {
    this.#question = element("article", "user", question);
    this.#reply.setAttribute("aria-busy", "true");
    byId("messages").append(this.#question, this.#reply);
    scroller.scrollTop = scroller.scrollHeight;
  }

  show(event: ReplyEvent): void {
    // A reader who has scrolled up stays there.
    const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 32;
    if (event.type === "done") {
      const { usage, finishReason } = event.reply;
      this.#showSpeed(usage.completionTokens, (usage.completionTokens - 1) / usage.decodeSeconds);
      if (finishReason === "length") this.#speed.append(" · reached the length limit");
    } else {
      if (event.type === "text") {
        this.text += event.text;
        this.#answer.append(event.text);
      } else {
        if (!this.#thinking.isConnected) this.#reply.prepend(this.#thinking);
        this.#thoughts.append(event.text);
      }
      const time = performance.now() / 1000;
      this.#first ??= { time, tokenCount: event.tokenCount };
      // Tokens arrive in bursts, so a rate over the first moments would be wild.
      const seconds = time - this.#first.time;
      const rate = seconds > 0.5 ? (event.tokenCount - this.#first.tokenCount) / seconds : 0;
      this.#showSpeed(event.tokenCount, rate);
    }
    if (following) scroller.scrollTop = scroller.scrollHeight;
  }

  /** Whether the model has written anything, thinking included. */
  get begun(): boolean {
    return this.#first !== undefined;
  }

  finish(remark?: string): void {
    this.#reply.setAttribute("aria-busy", "false");
    if (remark) this.#speed.append(` · ${remark}`);
  }

  remove(): void {
    this.#question.remove();
    this.#reply.remove();
  }

  #showSpeed(tokens: number, rate: number): void {
    const speed = Number.isFinite(rate) && rate > 0 ? ` · ${rate.toFixed(1)} tokens/s` : "";
    this.#speed.textContent = `${tokens} ${tokens === 1 ? "token" : "tokens"}${speed}`;
  }
}
