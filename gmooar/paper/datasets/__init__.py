"""The paper's tables and images."""
