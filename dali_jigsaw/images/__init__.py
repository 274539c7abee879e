"""Pixels: decode a sample, bring it to 8-bit RGB, and resize it."""
