//! Revisions, and the staged rollout of an edited Template or VersionSet.
