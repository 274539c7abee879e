"""Tell the user what would train better or faster."""
