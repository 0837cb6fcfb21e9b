//! Taking over from the last release.
