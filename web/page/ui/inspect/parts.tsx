// What the inspector's cards share: tokens to choose from, and numbers as colour.

import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { select, selected } from "../../state/inspection.ts";

/** A token with its white space made visible. */
export const visible = (token: string) =>
  token.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→") || "∅";

export const percent = (probability: number) =>
  probability > 0 && probability < 0.001
    ? "<0.1%"
    : `${(100 * probability).toFixed(probability < 0.1 ? 1 : 0)}%`;

interface TokensProps {
  label: string;
  tokens: string[];
  /** For each token: how dark it is, from 0 to 1, and what that means. */
  shade: (position: number) => [number, string] | undefined;
  /** Whether that meaning is written under each token. */
  captioned?: boolean;
}

export function Tokens({ label, tokens, shade, captioned }: TokensProps) {
  const id = useId();
  const move = (event: KeyboardEvent) => {
    const [before, after] = [selected.value - 1, selected.value + 1];
    const keys = { ArrowLeft: before, ArrowUp: before, ArrowRight: after, ArrowDown: after };
    const position = { ...keys, Home: 0, End: tokens.length - 1 }[event.key];
    if (position === undefined) return;
    event.preventDefault();
    select(position);
  };
  return (
    <div
      class="tokens"
      role="listbox"
      tabIndex={0}
      aria-label={label}
      aria-activedescendant={`${id}-${selected.value}`}
      onKeyDown={move}
    >
      {tokens.map((token, position) => {
        const [darkness = 0, meaning] = shade(position) ?? [];
        return (
          // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the list takes the keys
          <span
            key={position}
            id={`${id}-${position}`}
            role="option"
            dir="auto"
            title={captioned ? undefined : meaning}
            aria-selected={position === selected.value}
            style={{ "--shade": darkness }}
            onClick={() => select(position)}
          >
            {visible(token)}
            {captioned && <small>{meaning ?? "–"}</small>}
          </span>
        );
      })}
    </div>
  );
}

// Both colours show on the background of either theme.
const [WARM, COOL] = [
  [208, 104, 32],
  [48, 144, 184],
];

/** A pixel for each value, from -1 to 1. */
export function Heatmap({
  rows,
  width,
  label,
}: {
  rows: ArrayLike<number>[];
  width: number;
  label?: string;
}) {
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => {
    const image = new ImageData(width, rows.length);
    rows.forEach((row, y) => {
      for (let x = 0; x < Math.min(width, row.length); x++) {
        const value = row[x] as number;
        image.data.set([...(value < 0 ? COOL : WARM), 255 * Math.abs(value)], 4 * (y * width + x));
      }
    });
    canvas.current?.getContext("2d")?.putImageData(image, 0, 0);
  }, [rows, width]);
  const meaning = label ? ({ role: "img", "aria-label": label } as const) : { "aria-hidden": true };
  return <canvas ref={canvas} class="heat" width={width} height={rows.length} {...meaning} />;
}
