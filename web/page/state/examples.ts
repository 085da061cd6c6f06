// The programs that the Python view offers.

import attention from "../programs/attention.py" with { type: "text" };
import bigram from "../programs/bigram.py" with { type: "text" };
import gpt from "../programs/gpt.py" with { type: "text" };

/** These use the chat's model. */
export const EXAMPLES = {
  Stream: `messages = [{"role": "user", "content": "Tell me about gerbils."}]
async for piece in model.stream(messages, max_tokens=60):
    print(piece, end="")
`,
  JSON: `schema = {
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "age"],
}
ask = "Ada is 36. Give her name and age as JSON."
reply = await model.chat([{"role": "user", "content": ask}], schema=schema)
reply.parsed
`,
  "Next token": `import math

reply = await model.complete("The capital of France is", max_tokens=1, logprobs=5)
for each in reply.logprobs[0].alternatives:
    print(f"{math.exp(each.logprob):6.1%}  {each.text!r}")
`,
};

/** From a bigram model to a small GPT. */
export const LESSONS = { "1. Bigram": bigram, "2. Attention": attention, "3. GPT": gpt };
