"""The compiled loops of reranking: arrays in, arrays out."""
