// The attention of each token in one layer: of one head, or the mean of all.

import { useSignal } from "@preact/signals";
import { useMemo } from "preact/hooks";
import type { Inspection } from "../../../jird.js";
import { selected } from "../../state/inspection.ts";
import { Field } from "../controls.tsx";
import { Heatmap, percent, Tokens, visible } from "./parts.tsx";

const ALL = -1;
const MAX_LABELS = 16;

export function Attention({ inspection: { tokens, attention } }: { inspection: Inspection }) {
  const layer = useSignal(attention.findIndex(Boolean));
  const head = useSignal(ALL);
  const heads = attention[layer.value] ?? [];
  const probabilities = useMemo(() => heads[head.value] ?? mean(heads), [heads, head.value]);
  // The root brings out the small probabilities beside a token that takes most of the attention.
  const shades = useMemo(() => probabilities.map((row) => row.map(Math.sqrt)), [probabilities]);
  const position = selected.value;
  const shade = (at: number): [number, string] | undefined =>
    at > position ? undefined : [shades[position]?.[at] ?? 0, percent(probabilities[position]?.[at] ?? 0)];
  const choose = (target: typeof layer) => (event: Event) => {
    target.value = Number((event.target as HTMLSelectElement).value);
  };
  if (!heads.length) return null;
  return (
    <section class="card stack" aria-label="Attention">
      <h2>Attention</h2>
      <p>
        The earlier tokens that <code>{visible(tokens[position] ?? "")}</code> attends to. The map has a row
        for every token.
      </p>
      <div class="attention">
        <div class="stack">
          <div class="grid">
            <Field label="Layer">
              {(id) => (
                <select id={id} value={layer.value} onChange={choose(layer)}>
                  {attention.map((each, index) => (
                    <option key={index} value={index} disabled={!each}>
                      {index + 1}
                      {each ? "" : " (no attention)"}
                    </option>
                  ))}
                </select>
              )}
            </Field>
            <Field label="Head">
              {(id) => (
                <select id={id} value={head.value} onChange={choose(head)}>
                  <option value={ALL}>Mean of all</option>
                  {heads.map((_, index) => (
                    <option key={index} value={index}>
                      {index + 1}
                    </option>
                  ))}
                </select>
              )}
            </Field>
          </div>
          <Tokens label="Tokens, by attention" tokens={tokens} shade={shade} captioned />
        </div>
        <div class="plot" style={{ "--row": position, "--rows": tokens.length }}>
          <Axis tokens={tokens} side="rows" />
          <div class="map">
            <Heatmap
              rows={shades}
              width={tokens.length}
              label="Attention of every token to every earlier one"
            />
          </div>
          <Axis tokens={tokens} side="columns" />
        </div>
      </div>
    </section>
  );
}

/** The tokens along one side of the map: all of them, or as many as have room. */
function Axis({ tokens, side }: { tokens: string[]; side: "rows" | "columns" }) {
  const every = Math.ceil(tokens.length / MAX_LABELS);
  return (
    <div class={`axis ${side}`} aria-hidden="true">
      {tokens.map(
        (token, at) =>
          at % every === 0 && (
            <span key={at} dir="ltr" style={{ "--at": at }}>
              {visible(token)}
            </span>
          ),
      )}
    </div>
  );
}

function mean(heads: Float32Array[][]): Float32Array[] {
  return (heads[0] ?? []).map((row, y) =>
    row.map((_, x) => heads.reduce((sum, rows) => sum + (rows[y]?.[x] ?? 0), 0) / heads.length),
  );
}
