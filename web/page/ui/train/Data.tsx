// The files to learn from, and what Python finds in them.

import { BookOpen, FilePlus2, X } from "lucide-preact";
import type { DataFile } from "../../../jird.js";
import {
  addFiles,
  chooseColumns,
  columns,
  credit,
  described,
  flow,
  loadSample,
  removeFile,
  SAMPLES,
  setFiles,
} from "../../state/dataset.ts";
import { count, facts } from "../../state/words.ts";
import { Button, Field, IconButton, pickFiles } from "../controls.tsx";

const [LISTED, MOST_LISTED] = [6, 60];
const KINDS = {
  scratch: "Text, code, PDF, Word, Excel, CSV, JSON, Parquet, or a zip of them.",
  tune: "Chats as JSON Lines, or a table with question and answer columns. Plain text works too.",
};

export function Data() {
  const all = described.value ?? [];
  // A file whose columns were chosen keeps its place among those with a problem.
  const rank = (file: DataFile) => (file.problem || Object.hasOwn(columns.value, file.name) ? 0 : 1);
  const first = all.toSorted((a, b) => rank(a) - rank(b));
  const listed = first.filter((file, index) => index < LISTED || (!rank(file) && index < MOST_LISTED));
  const preview = all.find((file) => file.preview && !file.problem)?.preview;
  return (
    <section class="card stack" aria-label="Data" aria-busy={!described.value}>
      <h2>Training data</h2>
      <div class="well">
        <div class="row centred">
          <Button icon={FilePlus2} onClick={() => pickFiles({ multiple: true }, addFiles)}>
            Add files
          </Button>
          <Button icon={BookOpen} onClick={loadSample}>
            {SAMPLES[flow.value].label}
          </Button>
        </div>
        <small>Or drop files here. {KINDS[flow.value]}</small>
      </div>
      <div role="status">
        {!described.value && <p class="pulse">Reading the files…</p>}
        {!!all.length && (
          <ul class="list">
            {listed.map((file) => (
              <FileRow key={file.name} file={file} />
            ))}
            {all.length > listed.length && (
              <li>
                <small class="about">{facts(`${count(all.length, "file")} in all`, amount(all))}</small>
                <Button onClick={() => setFiles([])}>Remove all</Button>
              </li>
            )}
          </ul>
        )}
      </div>
      {preview && (
        <blockquote class="excerpt" dir="auto">
          <span>{preview}</span>
        </blockquote>
      )}
    </section>
  );
}

function FileRow({ file }: { file: DataFile }) {
  const { name, problem, skipped } = file;
  const archive = name.replace(/(\.zip)\/.*/i, "$1");
  return (
    <li>
      <div class="about">
        <strong>{name}</strong>
        {problem ? (
          <small class="bad">{problem.replace(`${name}: `, "")}</small>
        ) : (
          <small>{facts(amount([file]), file.column && `from ${file.column}`, skipped)}</small>
        )}
        {credit.value && <small>{credit.value}</small>}
        {file.columns.length > 1 && !credit.value && <ColumnFields file={file} />}
      </div>
      <IconButton icon={X} label={`Remove ${archive}`} onClick={() => removeFile(name)} />
    </li>
  );
}

function ColumnFields({ file }: { file: DataFile }) {
  const [text, answer] = Object.hasOwn(columns.value, file.name) ? (columns.value[file.name] ?? []) : [];
  const choose = (first?: string, second?: string) =>
    chooseColumns(file.name, first ? [first, ...(second && second !== first ? [second] : [])] : []);
  return (
    <fieldset class="grid columns" aria-label={`Columns of ${file.name}`}>
      <ColumnField
        label="Text or question"
        blank="Automatic"
        names={file.columns}
        value={text}
        onChange={(name) => choose(name, answer)}
      />
      {text && (
        <ColumnField
          label="Answer"
          blank="None"
          names={file.columns.filter((name) => name !== text)}
          value={answer}
          onChange={(name) => choose(text, name)}
        />
      )}
    </fieldset>
  );
}

interface ColumnFieldProps {
  label: string;
  blank: string;
  names: string[];
  value?: string;
  onChange: (name: string) => void;
}

function ColumnField({ label, blank, names, value = "", onChange }: ColumnFieldProps) {
  return (
    <Field label={label}>
      {(id) => (
        <select id={id} value={value} onChange={({ currentTarget }) => onChange(currentTarget.value)}>
          <option value="">{blank}</option>
          {names.filter(Boolean).map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      )}
    </Field>
  );
}

function amount(files: DataFile[]): string {
  const total = (key: "texts" | "chats" | "characters") => files.reduce((sum, file) => sum + file[key], 0);
  const [texts, chats, characters] = [total("texts"), total("chats"), total("characters")];
  return facts(
    texts > 1 && count(texts, "text"),
    chats && count(chats, "chat"),
    characters && count(characters, "character"),
  );
}
