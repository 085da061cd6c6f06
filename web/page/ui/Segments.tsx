// A choice among a few, side by side.

import type { ComponentChildren } from "preact";
import { useId } from "preact/hooks";

interface Props<Key extends string> {
  legend: string;
  choices: Record<Key, ComponentChildren>;
  value: Key;
  onChange: (value: Key) => void;
  class?: string;
}

export function Segments<Key extends string>({ legend, choices, value, onChange, class: kind }: Props<Key>) {
  const name = useId();
  return (
    <fieldset class={`segments worded ${kind ?? ""}`}>
      <legend class="unseen">{legend}</legend>
      {(Object.keys(choices) as Key[]).map((key) => (
        <label key={key}>
          <input type="radio" name={name} checked={key === value} onChange={() => onChange(key)} />
          {choices[key]}
        </label>
      ))}
    </fieldset>
  );
}
