"""From a job to its samples' bytes or pixels: bulk reads, the shard window and the caches."""
