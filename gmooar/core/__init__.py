"""The interfaces that every kind of problem implements, and the trained model. It knows no kind."""
