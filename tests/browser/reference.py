"""What a browser's answers are compared with."""

import torch
from transformers import AutoTokenizer


class Reference:
    def __init__(self, model, folder):
        self.model = model
        self.tokenizer = AutoTokenizer.from_pretrained(folder)

    def logits(self, ids):
        with torch.no_grad():
            return self.model(torch.tensor([ids])).logits[0].numpy()

    def prompt(self, messages):
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    def greedy(self, ids, count):
        output = self.model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
        return output[0, len(ids) :].tolist()

    def text(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=True)
