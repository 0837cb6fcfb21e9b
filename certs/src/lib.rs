//! The certificate that Stackgate's webhook serves, and where it comes from.
//!
//! ```text
//! Secret ─▶ SelfManaged ─┬─▶ caBundle of both webhook configurations
//!                        └─┐
//! tls.crt, tls.key ─▶ Files ┴─▶ Serving ─▶ every TLS handshake
//! ```

pub mod cert_manager;

mod authority;
mod bundle;
mod error;
mod files;
mod managed;
mod rotation;
mod serving;

pub use self::{
    error::Error,
    files::Files,
    managed::{SelfManaged, Settings},
    rotation::Lifetimes,
    serving::Serving,
};
