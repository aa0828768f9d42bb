"""Training from a graph and a recipe: `train`, `update`, `refit`, `tune` and run records."""
