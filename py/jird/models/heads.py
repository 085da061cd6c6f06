"""The head that a checkpoint was saved with, which `architectures` in its config names, and its labels."""

from jird.weights import Config

MAX_LABELS = 1 << 16


def architecture(config: Config) -> str:
    """Such as "BertForSequenceClassification". It is empty if the config does not say."""
    match config.get("architectures"):
        case [str(name), *_]:
            return name
    return ""


def head_name(config: Config) -> str:
    """Such as "SequenceClassification"."""
    _, found, head = architecture(config).rpartition("For")
    return head if found else ""


def is_task_head(config: Config) -> bool:
    """Whether the model was fine-tuned to label or to pick. Without that head it is of no use."""
    return head_name(config).endswith(("Classification", "QuestionAnswering", "MultipleChoice"))


def read_labels(config: Config) -> list[str]:
    """A classifier's labels, in the order of its logits."""
    names = config.section("id2label").values
    if not names:
        return [f"LABEL_{index}" for index in range(config.count("num_labels", 2, most=MAX_LABELS))]
    labels = [names.get(str(index)) for index in range(len(names))]
    if not all(isinstance(label, str | int) for label in labels):
        raise config.wrong("id2label", f"a name for each number from 0 to {len(names) - 1}")
    return list(map(str, labels))
