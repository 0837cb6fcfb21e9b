//! The certificate in use, which can be swapped under a running server.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use tokio::sync::SetOnce;

use crate::Error;
use crate::authority::Validity;

#[allow(deprecated, reason = "for lack of post-quantum key exchange; the client uses ring too")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A certificate chain with the key that belongs to it.
#[derive(Clone, Debug)]
pub(crate) struct Leaf {
    key: Arc<CertifiedKey>,
    pub validity: Validity,
}

impl Leaf {
    pub fn new(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Self, Error> {
        let key = CertifiedKey::from_der(chain, key, &provider())?;
        Ok(Self { validity: Validity::of(key.end_entity_cert()?)?, key: Arc::new(key) })
    }
}

/// The certificate that is presented to each new connection. Swapping it does not disturb open connections.
#[derive(Debug, Default)]
pub struct Serving {
    leaf: RwLock<Option<Leaf>>,
    ca_expiry: RwLock<Option<Timestamp>>,
    present: SetOnce<()>,
    trusted: SetOnce<()>,
}

impl Serving {
    /// Server settings that always use the latest certificate. With `client_ca`, callers need one signed by it.
    pub fn tls_config(self: &Arc<Self>, client_ca: Option<&Path>) -> Result<ServerConfig, Error> {
        let provider = Arc::new(provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates(path, &read(path)?)? {
                    roots.add(certificate).map_err(|why| unusable(path, &why))?;
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider).build();
                builder.with_client_cert_verifier(verifier.map_err(|why| unusable(path, &why))?)
            }
        };
        let mut config = builder.with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.validity().map(|validity| validity.not_after)
    }

    /// When the self-managed CA that signed the certificate expires.
    pub fn ca_expiry(&self) -> Option<Timestamp> {
        *self.ca_expiry.read()
    }

    /// Waits until there is a certificate to show.
    pub async fn wait_present(&self) {
        self.present.wait().await;
    }

    /// Returns true once the API server has been given what it needs to trust the certificate.
    ///
    /// It then stays true. A wiped `caBundle` is repaired at once, and turning unready would only prolong the outage.
    pub fn is_trusted(&self) -> bool {
        self.trusted.initialized()
    }

    pub(crate) fn validity(&self) -> Option<Validity> {
        self.leaf.read().as_ref().map(|leaf| leaf.validity)
    }

    pub(crate) fn swap(&self, leaf: Leaf, ca_expiry: Option<Timestamp>) {
        *self.leaf.write() = Some(leaf);
        *self.ca_expiry.write() = ca_expiry;
        self.present.set(()).ok();
    }

    pub(crate) fn mark_trusted(&self) {
        self.trusted.set(()).ok();
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.leaf.read().as_ref().map(|leaf| leaf.key.clone())
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|cause| Error::Read { path: path.to_owned(), cause })
}

/// Parses the certificates in `pem`, which was read from `path`. Fails unless there is at least one.
pub(crate) fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unusable(path, &"it must hold one or more whole PEM certificates")),
    }
}

pub(crate) fn unusable(path: &Path, why: &dyn std::fmt::Display) -> Error {
    Error::Use { path: path.to_owned(), why: why.to_string() }
}
