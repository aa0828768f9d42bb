"""Named recipes, which map a model and the statistics of a graph to settings."""
