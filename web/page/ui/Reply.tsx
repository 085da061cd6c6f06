// A model's reply, from its wait in the queue to its end.

import { useComputed } from "@preact/signals";
import { ChevronRight, RefreshCw, StepForward } from "lucide-preact";
import { treeOf } from "../state/chats.ts";
import { answering, ask } from "../state/conversation.ts";
import { running } from "../state/engine.ts";
import { isBlank, type Message } from "../state/format.ts";
import { preparation } from "../state/generation.ts";
import { enqueue, queue } from "../state/replies.ts";
import { count, facts, number } from "../state/words.ts";
import { Button, CopyButton, IconButton } from "./controls.tsx";
import { Passages, SearchProgress } from "./Documents.tsx";
import { Markdown } from "./Markdown.tsx";
import { arrived } from "./ModelStatus.tsx";
import { ReadAloud } from "./Speech.tsx";
import { Versions } from "./Versions.tsx";

interface Props {
  chat: string;
  message: Message;
}

const ENDINGS = {
  stop: "",
  length: "reached the length limit",
  repetition: "",
  stopped: "stopped",
  unfinished: "unfinished",
};

export function Reply({ chat, message, isLast }: Props & { isLast: boolean }) {
  const { id, parent, content, thinking, model, tokens, tokensPerSecond, ending = "stop", context } = message;
  const place = useComputed(() => queue.value.findIndex(({ reply }) => reply.id === id)).value;
  const busy = place >= 0;
  if (!busy && isBlank(message)) return <NoReply onRetry={() => enqueue(chat, message)} />;
  return (
    <article class="assistant" aria-label={model ?? "Assistant"} aria-busy={busy ? "true" : "false"}>
      {!!context?.dropped && (
        <p class="remark">
          The chat outgrew the context, so the model did not see its oldest{" "}
          {count(context.dropped, "message")}.
        </p>
      )}
      {place === 0 && <SearchProgress chat={chat} />}
      {place === 0 && <Preparing chat={chat} message={message} />}
      {thinking?.trim() && (
        <details class="thinking">
          <summary>
            <ChevronRight /> {busy && !content ? "Thinking…" : "Thinking"}
          </summary>
          <p dir="auto">{thinking.trim()}</p>
        </details>
      )}
      <Markdown text={content} />
      {ending === "repetition" && (
        <p class="remark ending">
          The model fell into a loop, so its reply was ended here. Regenerate it, or raise the repetition
          penalty in Settings.
        </p>
      )}
      {!busy && isLast && ENDINGS[ending] && (
        <Button class="continue" icon={StepForward} onClick={() => enqueue(chat, message)}>
          Continue
        </Button>
      )}
      <Passages chat={chat} message={message} />
      <footer>
        {busy ? (
          <span class="pulse" />
        ) : (
          <>
            <Versions chat={chat} message={message} />
            <CopyButton text={content} label="Copy reply" />
            <ReadAloud message={message} />
            {parent && (
              <IconButton
                icon={RefreshCw}
                label="Regenerate"
                disabled={answering}
                onClick={() => ask(chat, parent)}
              />
            )}
          </>
        )}
        <small class="speed">
          {place > 0
            ? "Queued: it starts when the reply before it has ended"
            : facts(
                model,
                tokens && count(tokens, "token"),
                tokensPerSecond && `${tokensPerSecond.toFixed(1)} tokens/s`,
                !busy && ENDINGS[ending],
              )}
        </small>
      </footer>
    </article>
  );
}

export function NoReply({ onRetry }: { onRetry: () => void }) {
  return (
    <div class="row no-reply">
      <small>This message has no reply yet.</small>
      <Button icon={RefreshCw} disabled={answering} onClick={onRetry}>
        Try again
      </Button>
    </div>
  );
}

function Preparing({ chat, message }: Props) {
  const state = preparation.value;
  if (state?.phase === "prefill") {
    return (
      <label class="remark preparing">
        Reading the chat: {number(state.loaded)} of {count(state.total, "token")}
        <progress value={state.loaded / state.total} />
      </label>
    );
  }
  if (!running.value || message.tokens || !(state || treeOf(chat).get(message.parent)?.images)) return null;
  if (state?.phase !== "weights" || !state.total) return <p class="remark">Looking…</p>;
  return (
    <label class="remark preparing">
      Loading the part of the model that sees: {arrived(state)}
      <progress value={state.loaded / state.total} />
    </label>
  );
}
