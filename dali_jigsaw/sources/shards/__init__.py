"""Samples that are stored many to a file: tars, tensor shards and Parquet."""
