// The history, and the way to the other views.

import { useSignal } from "@preact/signals";
import { Braces, Ellipsis, FileText, Search, SquarePen, Trash2 } from "lucide-preact";
import { change, chats, matching, remove } from "../state/chats.ts";
import type { Chat } from "../state/format.ts";
import { chatId, go, view } from "../state/route.ts";
import { exportJson, exportMarkdown } from "../state/transfer.ts";
import { Button, Dialog, Field, IconButton } from "./controls.tsx";
import { VIEWS } from "./views.ts";

const PAGE = 100;

export function Sidebar({ onLeave }: { onLeave?: () => void }) {
  const query = useSignal("");
  const shown = useSignal(PAGE);
  const managed = useSignal("");
  const manage = (id: string) => () => {
    managed.value = id;
  };
  const begin = () => {
    go("#/");
    onLeave?.();
  };
  const found = matching(query.value);
  const chat = chats.value.get(managed.value);
  return (
    <>
      <Button class="new-chat" icon={SquarePen} onClick={begin}>
        New chat
      </Button>
      <label class="search">
        <Search />
        <input
          type="search"
          aria-label="Search chats"
          placeholder="Search chats"
          onInput={({ currentTarget }) => {
            query.value = currentTarget.value;
          }}
        />
      </label>
      <nav class="history" aria-label="Chats">
        {[...Map.groupBy(found.slice(0, shown.value), age)].map(([name, group]) => (
          <div key={name}>
            <h3>{name}</h3>
            <ul>
              {group.map(({ id, title }) => (
                <li key={id}>
                  <a href={`#/chat/${id}`} aria-current={id === chatId.value && "page"} onClick={onLeave}>
                    <span class="clipped">{title || "Untitled"}</span>
                  </a>
                  <IconButton icon={Ellipsis} label={`Options for ${title}`} onClick={manage(id)} />
                </li>
              ))}
            </ul>
          </div>
        ))}
        {found.length > shown.value && (
          <Button
            class="quiet"
            onClick={() => {
              shown.value += PAGE;
            }}
          >
            Show older chats
          </Button>
        )}
        {!found.length && <p>{query.value ? "No chat has those words." : "Your chats will be kept here."}</p>}
      </nav>
      <nav class="views" aria-label="Views">
        {VIEWS.map(({ path, title, Icon, Badge }) => (
          <a key={path} href={`#/${path}`} aria-current={path === view.value && "page"} onClick={onLeave}>
            <Icon /> {title}
            {Badge && <Badge />}
          </a>
        ))}
      </nav>
      {chat && <ChatOptions chat={chat} onClose={manage("")} onDeleted={onLeave} />}
    </>
  );
}

function age({ updated }: Chat): string {
  const days = (new Date().setHours(0, 0, 0, 0) - updated) / 86_400_000;
  return days <= 0 ? "Today" : days <= 1 ? "Yesterday" : days <= 7 ? "Past week" : "Earlier";
}

function ChatOptions(props: { chat: Chat; onClose: () => void; onDeleted?: () => void }) {
  const { chat, onClose, onDeleted } = props;
  const rename = (event: SubmitEvent) => {
    event.preventDefault();
    const title = String(new FormData(event.target as HTMLFormElement).get("title")).trim();
    if (title) change(chat.id, (stored) => ({ ...stored, title }));
    onClose();
  };
  const discard = () => {
    onClose();
    remove(chat);
    onDeleted?.(); // A drawer would cover the offer to undo.
  };
  return (
    <Dialog title="Chat options" onClose={onClose}>
      <form class="row ends" onSubmit={rename}>
        <Field label="Title">
          {(id) => <input id={id} name="title" defaultValue={chat.title} maxLength={200} required />}
        </Field>
        <Button type="submit">Rename</Button>
      </form>
      <div class="choices">
        <Button class="quiet" icon={FileText} onClick={() => exportMarkdown(chat)}>
          Export as Markdown
        </Button>
        <Button class="quiet" icon={Braces} onClick={() => exportJson(chat.title, [chat])}>
          Export as JSON
        </Button>
        <Button class="quiet danger" icon={Trash2} onClick={discard}>
          Delete
        </Button>
      </div>
    </Dialog>
  );
}
