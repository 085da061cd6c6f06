"""Models that read whole texts at once: embedders, classifiers, rerankers and taggers."""
