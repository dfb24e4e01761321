"""Problems: data, a plain network, differentiable losses and the metrics that people read."""
