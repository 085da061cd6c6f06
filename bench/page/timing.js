export async function seconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

/** The median of `rounds` runs, after one that warms up. Short runs go on for `atLeast` seconds. */
export async function median(work, rounds = 3, atLeast = 0) {
  await work();
  const times = [];
  for (let spent = 0; times.length < rounds || spent < atLeast; spent += times.at(-1)) {
    times.push(await seconds(work));
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

/** For what a growing cache or the collector would disturb in one run of three. */
export const steadyMedian = (work) => median(work, 3, 1.5);

const WORDS = [" one", " two", " red", " blue", " fish", " boat", " swims"];

/** A text of `count` tokens that no engine has cached. */
export const freshText = (count) =>
  Array.from({ length: count }, () => WORDS[Math.floor(Math.random() * WORDS.length)]).join("");

export function check(what, got, wanted) {
  if (got !== wanted) throw new Error(`${what} is ${got}, not ${wanted}`);
}
