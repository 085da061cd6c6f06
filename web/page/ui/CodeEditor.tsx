// A field for Python. It is a plain one until CodeMirror has arrived, and stays so if that cannot be fetched.

import type { ReadonlySignal, Signal } from "@preact/signals";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { extra } from "../state/extras.ts";
import { Field } from "./controls.tsx";

type CodeMirror = typeof import("../../extras/editor.ts");

interface Props {
  label: string;
  code: Signal<string>;
  /** The cursor goes to this line whenever it is set. */
  line: ReadonlySignal<number | undefined>;
  onKeyDown: (event: KeyboardEvent) => void;
}

const codeMirror = extra<CodeMirror>("editor");

export function CodeEditor(props: Props) {
  useEffect(() => void codeMirror.request(), []);
  const plain = useRef<HTMLTextAreaElement>(null);
  const module = codeMirror.module.value;
  if (module) {
    const cursor = plain.current === document.activeElement ? plain.current?.selectionEnd : undefined;
    return <Mounted {...props} module={module} cursor={cursor} />;
  }
  return (
    <Field label={props.label}>
      {(id) => (
        <textarea
          id={id}
          ref={plain}
          rows={11}
          value={props.code}
          wrap="off"
          spellcheck={false}
          autocapitalize="off"
          autocomplete="off"
          autocorrect="off"
          onInput={({ currentTarget }) => {
            props.code.value = currentTarget.value;
          }}
          onKeyDown={props.onKeyDown}
        />
      )}
    </Field>
  );
}

/** `cursor` is where the user was typing in the plain field. */
function Mounted({
  label,
  code,
  line,
  onKeyDown,
  module,
  cursor,
}: Props & { module: CodeMirror; cursor?: number }) {
  const host = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const element = host.current as HTMLElement;
    const editor = module.mount(element, label, code.value, (text) => {
      code.value = text;
    });
    element.addEventListener("keydown", onKeyDown);
    if (cursor !== undefined) editor.focus(cursor);
    const ends = [
      code.subscribe(editor.setText),
      line.subscribe((now) => now && editor.goTo(now)),
      editor.destroy,
    ];
    return () => {
      for (const end of ends) end();
    };
  }, []);
  return (
    <div class="field">
      <div ref={host} class="editor" />
      <small>Ctrl+Enter runs it. Tab indents: press Escape first to move on.</small>
    </div>
  );
}
