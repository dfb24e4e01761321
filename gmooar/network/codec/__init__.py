"""The demo: a small learned image codec, which is an ordinary `Problem` that needs no download."""
