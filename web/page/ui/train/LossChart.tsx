// The two losses over the steps. Lines are SVG that stretches, and labels are HTML that does not.

import type { Metrics } from "../../../jird.js";
import { number } from "../../state/words.ts";

const CURVES = { loss: "Training", validationLoss: "Validation" } as const;

export function LossChart({ history, steps }: { history: readonly Metrics[]; steps: number }) {
  const curves = (Object.keys(CURVES) as (keyof typeof CURVES)[])
    .map((key) => ({
      key,
      points: history.flatMap((each) => (Number.isFinite(each[key]) ? [[each.step, each[key]]] : [])),
    }))
    .filter(({ points }) => points.length) as { key: keyof typeof CURVES; points: [number, number][] }[];
  const ticks = roundTicks(curves.flatMap(({ points }) => points.map(([, loss]) => loss)));
  const [top = 1, bottom = 0] = [ticks[0], ticks.at(-1)];
  const x = (step: number) => (100 * step) / steps;
  const y = (loss: number) => (100 * (top - loss)) / (top - bottom);
  const summary = curves.map(({ key, points }) => {
    return `${CURVES[key]} loss went from ${points[0]?.[1].toFixed(2)} to ${points.at(-1)?.[1].toFixed(2)}.`;
  });
  return (
    <figure class="chart">
      <div class="ticks" aria-hidden="true">
        {ticks.map((tick) => (
          <span key={tick}>{curves.length ? tick : ""}</span>
        ))}
      </div>
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img">
        <title>{summary.join(" ") || "The loss will be drawn here."}</title>
        <path class="rules" d={ticks.map((tick) => `M0 ${y(tick)}H100`).join("")} />
        {curves.map(({ key, points }) => {
          const places = points.map(([step, loss]) => `${x(step)} ${y(loss)}`);
          return (
            <g key={key} class={key}>
              <path d={`M${places.join("L")}`} />
              <path class="head" d={`M${places.at(-1)}h0`} />
            </g>
          );
        })}
      </svg>
      <figcaption>
        <span aria-hidden="true">0</span>
        <ul>
          {curves.map(({ key, points }) => (
            <li key={key} class={key}>
              {CURVES[key]} <strong>{points.at(-1)?.[1].toFixed(2)}</strong>
            </li>
          ))}
        </ul>
        <span aria-hidden="true">{steps > 1 && number(steps)}</span>
      </figcaption>
    </figure>
  );
}

/** About five round values that span them all, highest first. */
function roundTicks(values: number[]): number[] {
  const low = values.length ? values.reduce((a, b) => Math.min(a, b)) : 0;
  const high = values.reduce((a, b) => Math.max(a, b), low + 0.2);
  const unit = 10 ** Math.floor(Math.log10((high - low) / 4));
  const gap = unit * ([1, 2, 5].find((factor) => (high - low) / (unit * factor) <= 5) ?? 10);
  const [first, last] = [Math.ceil(high / gap), Math.floor(low / gap)];
  return Array.from({ length: first - last + 1 }, (_, index) => +((first - index) * gap).toPrecision(6));
}
