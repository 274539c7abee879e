"""The read stage: from sample indices to JPEG bytes or pixels."""
