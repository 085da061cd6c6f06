// Small values that outlive the page.

import { type Signal, signal } from "@preact/signals";
import * as v from "valibot";

/** A signal kept as JSON. What is missing or does not match `schema` reads as `initial`. */
export function stored<T>(
  name: string,
  schema: v.GenericSchema<unknown, T>,
  initial: T,
  area: "localStorage" | "sessionStorage" = "localStorage",
): Signal<T> {
  const key = `jird:${name}`;
  const read = () => {
    try {
      return v.parse(schema, JSON.parse(window[area].getItem(key) ?? ""));
    } catch {
      return initial;
    }
  };
  const value = signal(read());
  value.subscribe((now) => {
    try {
      if (JSON.stringify(now) !== JSON.stringify(read())) window[area].setItem(key, JSON.stringify(now));
    } catch {
      // Storage is blocked or full. The value lasts for this visit.
    }
  });
  addEventListener("storage", (event) => {
    if (event.key === key) value.value = read();
  });
  return value;
}
