"""WordPiece: take the longest known prefix of a word, again and again."""

from jird.text.tokenizer.spec import Spec, damaged


class WordPiece:
    def __init__(self, spec: Spec, vocab: dict[str, int]) -> None:
        self._vocab = vocab
        self.prefix = spec.take("continuing_subword_prefix", str)
        self._longest_word = spec.take("max_input_chars_per_word", int)
        self._longest_token = max(map(len, vocab), default=0)
        unknown = spec.take("unk_token", str)
        if unknown not in vocab:
            raise damaged(f"the unknown token {unknown!r} is not in the vocabulary")
        self._unknown = vocab[unknown]

    def __call__(self, word: str) -> list[int]:
        if len(word) > self._longest_word:
            return [self._unknown]
        ids = []
        start = 0
        while start < len(word):
            prefix = self.prefix if start else ""
            for end in range(min(len(word), start + self._longest_token), start, -1):
                if (token_id := self._vocab.get(prefix + word[start:end])) is not None:
                    break
            else:
                return [self._unknown]
            ids.append(token_id)
            start = end
        return ids
