// The message box, with its files and buttons.

import { useComputed } from "@preact/signals";
import { ArrowUp, Brain, Camera, EyeOff, Image, Paperclip, Square } from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import { openChat, treeOf } from "../state/chats.ts";
import { answering, branch, lastContext, send } from "../state/conversation.ts";
import { attach, detach, draft, draftId, editDraft, reading } from "../state/draft.ts";
import { loading, running } from "../state/engine.ts";
import { isEmpty } from "../state/format.ts";
import { stop } from "../state/replies.ts";
import { chatId } from "../state/route.ts";
import { thinking } from "../state/settings.ts";
import { attachOrTranscribe } from "../state/speech.ts";
import { number } from "../state/words.ts";
import { Button, GrowingText, hasTouchKeyboard, IconButton, isSendKey, pickFiles } from "./controls.tsx";
import { UnsentFiles } from "./Files.tsx";
import { Captions, SpeechButtons, SpeechStatus } from "./Speech.tsx";

/** Stop takes the place of Send, where the second tap of a double tap would hit it. */
const DOUBLE_TAP_MILLISECONDS = 600;

/** On a touch screen the focus would raise the keyboard over the reply. */
function focusPrompt(): void {
  if (!hasTouchKeyboard()) document.getElementById("prompt")?.focus();
}

/** A word processor copies an image of the selection along with it, and then the text is what was meant. */
function paste(event: ClipboardEvent): void {
  const { clipboardData: data } = event;
  if (!data?.files.length || (data.getData("text/html") && data.getData("text/plain").trim())) return;
  event.preventDefault();
  attachOrTranscribe([...data.files]);
}

export function Composer() {
  const chat = draftId.value;
  useEffect(focusPrompt, [chatId.value]);
  const busy = useComputed(() => answering.value || !!loading.value).value;
  useEffect(() => {
    // The button that set the model to work is gone, and the focus with it.
    if (busy && document.activeElement === document.body) focusPrompt();
  }, [busy]);
  const submit = (event: Event) => {
    event.preventDefault();
    send();
    focusPrompt();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (isSendKey(event)) submit(event);
    else if (event.key === "Escape" && !event.isComposing) stop(chat);
  };
  return (
    <form class="composer" onSubmit={submit}>
      <SpeechStatus />
      <Captions />
      <UnsentFiles
        chat={chat}
        input={draft.value}
        reading={reading.value}
        onRemove={(id) => detach(chat, id)}
      />
      <Blind />
      <GrowingText
        id="prompt"
        aria-label="Message"
        placeholder="Write a message"
        enterkeyhint={hasTouchKeyboard() ? "enter" : "send"}
        value={draft.value.content}
        onInput={({ currentTarget }) => editDraft(chat, { content: currentTarget.value })}
        onKeyDown={onKeyDown}
        onPaste={paste}
      />
      <div class="row">
        <IconButton
          icon={Paperclip}
          label="Attach a file"
          onClick={() => pickFiles({ multiple: true }, attachOrTranscribe)}
        />
        <IconButton
          icon={Image}
          label="Add an image"
          onClick={() => pickFiles({ accept: "image/*", multiple: true }, attach)}
        />
        <IconButton
          id="camera"
          icon={Camera}
          label="Take a photo"
          onClick={() => pickFiles({ accept: "image/*", capture: "environment" }, attach)}
        />
        <Think />
        <ContextUse />
        <SpeechButtons />
        <SendAndStop chat={chat} />
      </div>
    </form>
  );
}

/** While a reply is written, Send shows only if there is a next message to queue. */
function SendAndStop({ chat }: { chat: string }) {
  const tappedAt = useRef(-Infinity);
  const empty = isEmpty(draft.value);
  const keepFocus = (event: Event) => event.preventDefault(); // A phone's keyboard stays as it is.
  const interrupt = ({ timeStamp }: Event) => {
    if (timeStamp - tappedAt.current > DOUBLE_TAP_MILLISECONDS) stop(chat);
    focusPrompt();
  };
  return (
    <>
      {answering.value && (
        <IconButton
          id="stop"
          class={empty ? "primary" : ""}
          icon={Square}
          label="Stop"
          onMouseDown={keepFocus}
          onClick={interrupt}
        />
      )}
      {!(answering.value && empty) && (
        <IconButton
          id="send"
          class="primary"
          type="submit"
          icon={ArrowUp}
          label="Send"
          aria-disabled={empty || reading.value.length > 0}
          onMouseDown={keepFocus}
          onClick={({ timeStamp }) => {
            tappedAt.current = timeStamp;
          }}
        />
      )}
    </>
  );
}

function Think() {
  if (!running.value?.model.info.thinking) return null;
  return (
    <Button
      class="quiet toggle"
      icon={Brain}
      title="Let the model think before it answers"
      aria-pressed={thinking.value}
      onClick={() => {
        thinking.value = !thinking.value;
      }}
    >
      <span class="word">Think</span>
    </Button>
  );
}

function Blind() {
  const now = running.value;
  if (!now || now.model.info.vision) return null;
  const sent = openChat.value ? treeOf(openChat.value.id).messages(branch.value) : [];
  if (![draft.value, ...sent].some(({ images }) => images?.length)) return null;
  return (
    <p class="remark blind" role="status">
      <EyeOff class="sign" />
      <span>
        {now.name} cannot see images. <a href="#/models">Choose a model that can</a>
      </span>
    </p>
  );
}

function ContextUse() {
  const last = lastContext.value;
  const size = running.value?.model.info.context ?? last?.size;
  const used = last?.used ?? 0;
  return (
    <small id="context" title="Tokens of the context in use">
      {!!size && (
        <>
          <span class="ring" style={{ "--used": used / size }} />
          <span class="unseen">Context used: </span>
          <span class="word">
            {number(used)} / {number(size)}
          </span>
        </>
      )}
    </small>
  );
}
