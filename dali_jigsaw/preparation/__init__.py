"""Passes over a whole data set before training: check it, or pack it."""
