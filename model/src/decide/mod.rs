//! What the controllers do next, as pure functions of what they see.

pub mod adoption;
pub mod children;
pub mod component;
pub mod force;
pub mod kinds;
pub mod monitor;
pub mod namespace;
pub mod readiness;
pub mod reload;
pub mod rollout;
pub mod rollup;
pub mod scale;
pub mod teardown;
pub mod template;
pub mod triggers;
