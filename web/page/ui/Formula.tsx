// A formula in a reply. Its source shows until KaTeX has arrived, and stays if KaTeX cannot render it.

import { useEffect, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { extra } from "../state/extras.ts";
import { withoutDelimiters } from "../state/formulas.ts";

const LONGEST_FORMULA = 4000; // characters

const katex = extra<typeof import("../../extras/katex.ts")>("katex", (module) => module.installStyles());

export function Formula({ source }: { source: string }) {
  useEffect(() => void katex.request(), []);
  const { tex, display } = withoutDelimiters(source);
  const renderer = tex.length <= LONGEST_FORMULA ? katex.module.value : undefined;
  const rendered = useMemo(() => renderer?.render(tex, display), [renderer, source]);
  const element = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => element.current?.replaceChildren(rendered ?? source), [rendered, source]);
  const kind = `formula ${display ? "display" : "inline"} ${rendered ? "" : "source"}`;
  // A wide formula scrolls sideways, which a keyboard can do only to what takes the focus.
  return <span ref={element} class={kind} dir="ltr" tabIndex={display ? 0 : undefined} />;
}
