// CodeMirror for Python, in the page's colours.

import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { pythonLanguage } from "@codemirror/lang-python";
import {
  bracketMatching,
  HighlightStyle,
  indentOnInput,
  indentUnit,
  syntaxHighlighting,
} from "@codemirror/language";
import { EditorView, highlightActiveLine, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const colours = HighlightStyle.define([
  { tag: tags.comment, color: "var(--faint)", fontStyle: "italic" },
  { tag: tags.keyword, color: "var(--accent)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: [tags.definition(tags.className), tags.definition(tags.variableName)], color: "var(--name)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--literal)" },
]);

const theme = EditorView.theme({
  "&": { minHeight: "15rem", maxHeight: "60vh" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { flexGrow: 1, fontFamily: "var(--mono)", lineHeight: 1.55 },
  ".cm-content": { padding: "0.5rem 0", caretColor: "var(--ink)" },
  ".cm-gutters": { border: "none", background: "var(--sand)", color: "var(--faint)" },
  ".cm-activeLine": { background: "none" },
  "&.cm-focused .cm-activeLine": { background: "var(--sand)" },
});

export interface Editor {
  /** Undo brings back the text from before. */
  setText(text: string): void;
  /** Moves the cursor to a line, counted from 1, and scrolls it into view. */
  goTo(line: number): void;
  focus(cursor: number): void;
  destroy(): void;
}

/** In a shadow root, where CodeMirror adopts its styles. The content security policy refuses a style element. */
export function mount(
  host: HTMLElement,
  label: string,
  text: string,
  onText: (text: string) => void,
): Editor {
  const root = host.attachShadow({ mode: "open" });
  const view = new EditorView({
    root,
    parent: root,
    doc: text,
    extensions: [
      [
        pythonLanguage,
        syntaxHighlighting(colours),
        indentUnit.of("    "),
        indentOnInput(),
        bracketMatching(),
      ],
      [theme, lineNumbers(), highlightActiveLine(), history()],
      // Ctrl+Enter is left to the page, which runs the program.
      keymap.of([...defaultKeymap.filter(({ key }) => key !== "Mod-Enter"), ...historyKeymap, indentWithTab]),
      EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
      EditorView.updateListener.of(({ docChanged, state }) => docChanged && onText(state.doc.toString())),
    ],
  });
  const select = (anchor: number) => view.dispatch({ selection: { anchor }, scrollIntoView: true });
  return {
    setText(insert) {
      const { doc } = view.state;
      if (insert === doc.toString()) return;
      view.dispatch({ changes: { from: 0, to: doc.length, insert }, userEvent: "set" });
      view.scrollDOM.scrollTop = 0;
    },
    goTo: (line) => select(view.state.doc.line(Math.min(line, view.state.doc.lines)).to),
    focus(cursor) {
      select(Math.min(cursor, view.state.doc.length));
      view.focus();
    },
    destroy: () => view.destroy(),
  };
}
