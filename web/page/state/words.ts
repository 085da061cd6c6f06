// Quantities as people read them.

export function bytes(amount: number): string {
  if (amount >= 999.5e6) return `${(amount / 1e9).toFixed(1)} GB`;
  if (amount >= 999.5e3) return `${(amount / 1e6).toFixed(amount < 1e7 ? 1 : 0)} MB`;
  return `${Math.ceil(amount / 1e3)} kB`;
}

export function duration(seconds: number): string {
  if (seconds >= 7200) return `${number(Math.round(seconds / 3600))} hours`;
  return seconds < 90 ? `${Math.ceil(seconds)} s` : `${Math.round(seconds / 60)} min`;
}

export const number = (amount: number) => amount.toLocaleString("en");

export const count = (amount: number, noun: string) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** The facts that there are, on one line. */
export const facts = (...all: unknown[]) => all.filter(Boolean).join(" · ");

/** "q4" is "4-bit", and "q8 vision" is "8-bit vision". */
export const precision = (dtype: string) => dtype.replace(/^[qf](\d+)/, "$1-bit");
