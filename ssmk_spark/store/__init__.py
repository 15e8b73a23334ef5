"""What we write: sealed files, the lease, shards, blocks, vocabularies and presets."""
