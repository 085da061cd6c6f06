"""Idefics3, which is SmolVLM: a Llama that reads images through SigLIP."""

from jird.models.llama import Llama
from jird.weights import Config, Weights


class Idefics3(Llama):
    accepts_embeddings = True
    ignored = (*Llama.ignored, "model.vision_model.", "model.connector.")

    def __init__(self, config: Config, weights: Weights) -> None:
        text = config.section("text_config")
        text.choice("model_type", "llama")
        config.unwrap()
        super().__init__(config, weights)
        # Its files spell out every default of transformers, and the settings of the code that trained it.
        config.unread -= {*text.values, "scale_factor"}
