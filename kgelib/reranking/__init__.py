"""Reranking: path rules, the features of candidates, and the ranker that scores them."""
