import { ArrowUp, Brain, Camera, EyeOff, FileText, Image, Paperclip, Square, X } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { benchmarking } from "../state/benchmark.ts";
import { describe } from "../state/catalogue.ts";
import { openChat } from "../state/chats.ts";
import { live, send, stop } from "../state/conversation.ts";
import { attach, attached, draft, pictures, unread } from "../state/draft.ts";
import { loading, running } from "../state/engine.ts";
import { chatId } from "../state/route.ts";
import { thinking } from "../state/settings.ts";
import { attachOrTranscribe } from "../state/speech.ts";
import { number } from "../state/words.ts";
import { Button, GrowingText, IconButton, isPlainEnter, pickFiles } from "./controls.tsx";
import { SpeechButtons, SpeechStatus } from "./Speech.tsx";

/** On a touch screen the focus would raise the keyboard over the reply. */
function focusPrompt(): void {
  if (matchMedia("(pointer: fine)").matches) document.getElementById("prompt")?.focus();
}

/** A word processor copies a picture of the selection along with it, and then the text is what was meant. */
function paste(event: ClipboardEvent): void {
  const { clipboardData: data } = event;
  if (!data?.files.length || (data.getData("text/html") && data.getData("text/plain").trim())) return;
  event.preventDefault();
  attachOrTranscribe([...data.files]);
}

export function Composer() {
  useEffect(focusPrompt, [chatId.value]);
  const busy = !!(live.value || loading.value);
  useEffect(() => {
    // The button that set the model to work is gone, and the focus with it.
    if (busy && document.activeElement === document.body) focusPrompt();
  }, [busy]);
  const empty = !draft.value.trim() && !attached.value.length && !pictures.value.length;
  const submit = (event: Event) => {
    event.preventDefault();
    if (!benchmarking.value) send();
    focusPrompt();
  };
  const interrupt = () => {
    stop();
    focusPrompt();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (isPlainEnter(event)) submit(event);
    else if (event.key === "Escape" && !event.isComposing && live.value) stop();
  };
  return (
    <form class="composer" onSubmit={submit}>
      <SpeechStatus />
      <Attached />
      <Blind />
      <GrowingText
        id="prompt"
        aria-label="Message"
        placeholder="Write a message"
        enterkeyhint="send"
        value={draft.value}
        onInput={({ currentTarget }) => {
          draft.value = currentTarget.value;
        }}
        onKeyDown={onKeyDown}
        onPaste={paste}
      />
      <div class="row">
        <IconButton
          icon={Paperclip}
          label="Attach a text file"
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
        <Button
          class="quiet toggle"
          icon={Brain}
          title="Let a model that can think do so before it answers"
          aria-pressed={thinking.value}
          onClick={() => {
            thinking.value = !thinking.value;
          }}
        >
          <span class="word">Think</span>
        </Button>
        <ContextUse />
        <SpeechButtons />
        {live.value ? (
          <IconButton key="stop" id="stop" class="primary" icon={Square} label="Stop" onClick={interrupt} />
        ) : (
          <IconButton
            key="send"
            id="send"
            class="primary"
            type="submit"
            icon={ArrowUp}
            label="Send"
            aria-disabled={empty || !!unread.value.length || !!benchmarking.value}
          />
        )}
      </div>
    </form>
  );
}

function Attached() {
  if (!attached.value.length && !pictures.value.length && !unread.value.length) return null;
  return (
    <ul class="attached" aria-label="Attached files">
      {pictures.value.map(({ name, url }, index) => (
        <li key={`picture ${index}`} class="picture">
          <img src={url} alt={name} />
          <IconButton
            icon={X}
            label={`Remove ${name}`}
            onClick={() => {
              pictures.value = pictures.value.toSpliced(index, 1);
            }}
          />
        </li>
      ))}
      {attached.value.map((file, index) => (
        <li key={index}>
          <FileText /> <span class="clipped">{file.name}</span>
          <IconButton
            icon={X}
            label={`Remove ${file.name}`}
            onClick={() => {
              attached.value = attached.value.toSpliced(index, 1);
            }}
          />
        </li>
      ))}
      {unread.value.map(({ name }, index) => (
        <li key={`unread ${index}`} class="unread">
          <span class="clipped">Reading {name}…</span>
        </li>
      ))}
    </ul>
  );
}

function Blind() {
  const now = running.value;
  const shown = pictures.value.length || openChat.value?.messages.some(({ images }) => images?.length);
  if (!now || now.model.info.vision || !shown) return null;
  return (
    <p class="remark blind" role="status">
      <EyeOff class="sign" />
      <span>
        {describe(now.choice.source).name} cannot see images. <a href="#/models">Choose a model that can</a>
      </span>
    </p>
  );
}

function ContextUse() {
  const last = openChat.value?.messages.findLast(({ context }) => context)?.context;
  const size = running.value?.model.info.context ?? last?.size;
  const used = last?.used ?? 0;
  return (
    <small id="context" title="Tokens of the context in use">
      {!!size && (
        <>
          <span class="ring" style={{ "--share": used / size }} />
          <span class="unseen">Context used: </span>
          <span class="word">
            {number(used)} / {number(size)}
          </span>
        </>
      )}
    </small>
  );
}
