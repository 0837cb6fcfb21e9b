//! Common mistakes are found at apply, and what works is not refused.
