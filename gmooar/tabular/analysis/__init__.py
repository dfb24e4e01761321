"""Evidence about a trained model: intervals, confidence bounds, explanations, drift and audits."""
