import { change, openChat } from "../state/chats.ts";
import { SAMPLING, sampling, systemPrompt, THEMES, theme } from "../state/settings.ts";
import { Button, Dialog, Field } from "./controls.tsx";

export function Settings({ onClose }: { onClose: () => void }) {
  const chat = openChat.value;
  const save = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const system = String(form.get("system")).trim();
    if (chat) change(chat.id, (stored) => ({ ...stored, system }));
    else systemPrompt.value = system;
    const given = Object.keys(SAMPLING).filter((name) => form.get(name) !== "");
    sampling.value = Object.fromEntries(given.map((name) => [name, Number(form.get(name))]));
    theme.value = form.get("theme") as typeof theme.value;
    onClose();
  };
  return (
    <Dialog title="Settings" onClose={onClose}>
      <form class="stack" onSubmit={save}>
        <Field label={`System prompt for ${chat ? "this chat" : "new chats"}`}>
          {(id) => (
            <textarea
              id={id}
              name="system"
              rows={3}
              dir="auto"
              placeholder="How the model should behave, such as: Answer in one paragraph."
              defaultValue={chat?.system ?? systemPrompt.value}
            />
          )}
        </Field>
        <div class="grid">
          {Object.entries(SAMPLING).map(([name, { label, ...range }]) => (
            <Field key={name} label={label}>
              {(id) => (
                <input
                  id={id}
                  name={name}
                  type="number"
                  placeholder="Model's own"
                  defaultValue={String(sampling.value[name] ?? "")}
                  {...range}
                />
              )}
            </Field>
          ))}
        </div>
        <fieldset class="segments">
          <legend>Appearance</legend>
          {THEMES.map((name) => (
            <label key={name}>
              <input type="radio" name="theme" value={name} defaultChecked={name === theme.value} />
              {name}
            </label>
          ))}
        </fieldset>
        <Button type="submit" class="primary">
          Save
        </Button>
      </form>
    </Dialog>
  );
}
