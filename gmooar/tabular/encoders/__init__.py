"""Pretrained encoders for columns of images and text."""
