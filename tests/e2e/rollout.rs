//! A staged rollout, seen by a client of the canary.
