// Times embedding, from strings to unit vectors. An engine's script exports `embedder(model, dtype)`, which gives
// `embed(texts, batch)`, and lists in `BATCHES` the batch sizes that its user has to choose from.

import { check, median } from "./timing.js";

const PROBE = "A jird digs its burrow in the desert.";

export async function measure(engine, model, dtype, count) {
  const embed = await engine.embedder(model, dtype);
  const [probe] = await embed([PROBE], 1);
  // The engines have the same weights, so `probe` shows that they agree.
  const figures = { first_vector_s: performance.now() / 1000, probe: [...probe.slice(0, 3)] };

  const book = (await (await fetch("/site/extras/samples/moby-dick.txt")).text()).split(/\s+/);
  let seed = 1;
  const random = (limit) => {
    seed = (seed * 48271) % 2147483647;
    return seed % limit;
  };
  function excerpt(fewest, most) {
    const start = random(book.length - most);
    return book.slice(start, start + fewest + random(most - fewest)).join(" ");
  }
  function time(texts, words, batch, rounds) {
    seed = 1;
    const fresh = Array.from({ length: rounds + 1 }, () =>
      Array.from({ length: texts }, () => excerpt(...words)),
    );
    return median(async () => check("the vectors", (await embed(fresh.pop(), batch)).length, texts), rounds);
  }

  figures.query_ms = 1000 * (await time(1, [5, 12], 1, Math.min(count, 21)));
  for (const [name, texts, words] of [
    ["sentences", count, [8, 30]],
    ["passages", Math.ceil(count / 8), [80, 160]],
  ]) {
    for (const batch of new Set(engine.BATCHES.map((size) => Math.min(size, texts)))) {
      figures[`${name}_per_s_by_${batch}`] = texts / (await time(texts, words, batch, 3));
    }
  }
  return figures;
}
