// What this browser keeps: models and chats.

import { useSignal } from "@preact/signals";
import { Download, ShieldCheck, Trash2, Upload } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { type CachedModel, deleteCached, persist } from "../../jird.js";
import { describe, listSaved, saved } from "../state/catalogue.ts";
import { newestFirst } from "../state/chats.ts";
import { attempt, report } from "../state/notices.ts";
import { exportJson, importChats } from "../state/transfer.ts";
import { bytes, count, facts } from "../state/words.ts";
import { Button, Dialog, IconButton, pickFiles } from "./controls.tsx";

export function StorageView() {
  useEffect(() => {
    listSaved().catch((error) => report(error, "The saved models could not be listed"));
  }, []);
  const all = newestFirst.value;
  const read = ([file]: File[]) => file && attempt("Nothing was imported", () => importChats(file));
  return (
    <>
      <Space />
      <SavedModels />
      <section class="card stack">
        <h2>Chats</h2>
        <p>
          {count(all.length, "chat")} in this browser. An export is a backup, and moves them to another
          device.
        </p>
        <div class="row">
          <Button icon={Download} disabled={!all.length} onClick={() => exportJson("jird-chats", all)}>
            Export all
          </Button>
          <Button icon={Upload} onClick={() => pickFiles({ accept: ".json,application/json" }, read)}>
            Import
          </Button>
        </div>
      </section>
    </>
  );
}

function Space() {
  const space = useSignal<StorageEstimate>({});
  const kept = useSignal<"unasked" | "granted" | "refused">("unasked");
  useEffect(() => {
    navigator.storage?.estimate?.().then((found) => {
      space.value = found;
    });
    navigator.storage?.persisted?.().then((granted) => {
      if (granted) kept.value = "granted";
    });
  }, [saved.value]);
  const ask = () =>
    attempt("The browser could not be asked", async () => {
      kept.value = (await persist()) ? "granted" : "refused";
    });
  const { usage = 0, quota } = space.value;
  const said = {
    unasked:
      "The browser may clear all this when space runs low. Safari does after seven days without a visit.",
    granted: "The browser has agreed to keep all this until you delete it.",
    refused: "The browser declined. It is likelier to agree once Jird is installed or on the Home Screen.",
  };
  return (
    <section class="card stack">
      <h2>{quota ? `${bytes(usage)} used of ${bytes(quota)}` : "Space"}</h2>
      {!!quota && <progress aria-label="Space used" value={usage / quota} />}
      <p role="status">{said[kept.value]}</p>
      {kept.value !== "granted" && (
        <div class="row">
          <Button icon={ShieldCheck} onClick={ask}>
            Ask to keep it
          </Button>
        </div>
      )}
    </section>
  );
}

function SavedModels() {
  const doomed = useSignal<CachedModel | undefined>(undefined);
  const doom = (model?: CachedModel) => () => {
    doomed.value = model;
  };
  const discard = (id: string) => () =>
    attempt("The model was not deleted", async () => {
      doomed.value = undefined;
      await deleteCached(id);
      await listSaved();
    });
  return (
    <section class="card stack" aria-label="Saved models">
      <h2>Models</h2>
      {!saved.value?.length && <p>{saved.value ? "No model is saved yet." : "Looking…"}</p>}
      <ul class="list">
        {saved.value?.map((model) => (
          <li key={model.id}>
            <div class="about">
              <strong>{describe(model.source).name}</strong>
              <small>
                {facts(bytes(model.nbytes), model.dtype, !model.complete && "partly saved", model.source)}
              </small>
            </div>
            <IconButton icon={Trash2} label={`Delete ${describe(model.source).name}`} onClick={doom(model)} />
          </li>
        ))}
      </ul>
      {doomed.value && (
        <Dialog title={`Delete ${describe(doomed.value.source).name}?`} onClose={doom()}>
          <p>This frees {bytes(doomed.value.nbytes)}. Your chats stay, and the model can be loaded again.</p>
          <Button class="danger" icon={Trash2} onClick={discard(doomed.value.id)}>
            Delete
          </Button>
        </Dialog>
      )}
    </section>
  );
}
