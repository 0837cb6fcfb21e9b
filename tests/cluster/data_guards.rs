//! Ordinary sequences that must not cost a key or a volume.
