"""A sweep's folder: its manifest, identity, checkpoints and shards."""
