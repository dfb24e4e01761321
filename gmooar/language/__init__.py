"""A pretrained language model, tuned on a table of texts."""
