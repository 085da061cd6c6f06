// What speculation gains on real weights, where a reply copies its prompt and where it does not.

import { load } from "/site/jird.js";
import { steadyMedian } from "./timing.js";

const STORY = `The lighthouse keeper woke before dawn, as he had for thirty years, and climbed the two hundred steps \
to the lamp. The sea was calm and the gulls were silent. He cleaned the great lens with a soft cloth, filled the tank \
with oil, and wrote the weather in his book. At noon a small boat came from the village with bread, letters and a \
newspaper that was already a week old. The boy who rowed it never stayed long, because he was afraid of the rocks. In \
the afternoon the keeper mended his nets and slept in a chair by the window. When the sun went down he lit the lamp \
again, and watched its beam sweep over the water until the last ship had passed the point. Then he ate his supper \
alone, wound the clock, and read the letters twice before he went to bed.`;
const CODE = `def summarise(orders):
    total = 0
    largest = None
    by_customer = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        amount = order["quantity"] * order["price"]
        total += amount
        by_customer[order["customer"]] = by_customer.get(order["customer"], 0) + amount
        if largest is None or amount > largest:
            largest = amount
    best = max(by_customer, key=by_customer.get, default=None)
    average = total / len(orders) if orders else 0
    print(f"{len(orders)} orders, worth {total:.2f} in all")
    return {"total": total, "average": average, "largest": largest, "best customer": best}`;
// A request, and how its reply starts. A small model needs that start to keep to the task.
const TASKS = {
  quote: [`${CODE}\n\nRepeat this code exactly.`, "```python\ndef summarise(orders):"],
  retell: [`${STORY}\n\nRepeat this story word for word.`, "The lighthouse keeper woke"],
  rename: [
    `${CODE}\n\nRename the variable total to revenue.`,
    "```python\ndef summarise(orders):\n    revenue = 0\n    largest",
  ],
  discuss: [`${STORY}\n\nWhat kind of man is the keeper? Give your reasons.`, "The keeper"],
};

export async function measure(name) {
  const model = await load(`/models/${name}`, { device: "gpu" });
  const figures = {};
  for (const [task, [request, start]] of Object.entries(TASKS)) {
    const messages = [
      { role: "user", content: request },
      { role: "assistant", content: start },
    ];
    const replies = [];
    async function rate(options) {
      const time = await steadyMedian(async () => {
        const settings = { continueFinalMessage: true, maxTokens: 256, temperature: 0, ...options };
        replies.push((await model.chat(messages, settings)).tokenIds);
      });
      return replies.at(-1).length / time;
    }
    // A penalty turns speculation off, and this one is too small to change a logit.
    const [plain_tps, speculative_tps] = [await rate({ presencePenalty: 1e-20 }), await rate({})];
    const unchanged = new Set(replies.map(String)).size === 1;
    figures[task] = { tokens: replies[0].length, plain_tps, speculative_tps, unchanged };
  }
  return figures;
}
