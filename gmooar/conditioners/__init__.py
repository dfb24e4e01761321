"""FiLM and LoRA, which make a network depend on a reference vector."""
