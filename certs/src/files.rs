//! `--tls-dir`: a certificate that someone else renews.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tracing::{info, warn};

use crate::Error;
use crate::serving::{Leaf, Serving, certificates, read, unusable};

/// The files are read rather than watched, since the kubelet replaces a symlink above them, which file watches miss.
const READ_EVERY: Duration = Duration::from_secs(1);

/// Serves `tls.crt` and `tls.key` of a directory, and follows their changes.
pub struct Files {
    certificate: PathBuf,
    key: PathBuf,
    serving: Arc<Serving>,
    loaded: Option<(Vec<u8>, Vec<u8>)>,
}

impl Files {
    /// Fails unless the directory holds a usable pair now.
    pub fn open(directory: &Path, serving: Arc<Serving>) -> Result<Self, Error> {
        let mut files =
            Self { certificate: directory.join("tls.crt"), key: directory.join("tls.key"), serving, loaded: None };
        files.load()?;
        // Whoever issues the certificate also owns `caBundle`, and a public CA needs none.
        files.serving.mark_trusted();
        Ok(files)
    }

    /// Reloads the files whenever they change, and never returns.
    pub async fn run(mut self) {
        let mut reported = None;
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let failure = tokio::task::block_in_place(|| self.load()).err().map(|error| error.to_string());
            if let Some(error) = failure.as_ref().filter(|_| failure != reported) {
                warn!(error, "keeping the last good certificate");
            }
            reported = failure;
        }
    }

    fn load(&mut self) -> Result<(), Error> {
        let pair = (read(&self.certificate)?, read(&self.key)?);
        if self.loaded.as_ref() == Some(&pair) {
            return Ok(());
        }
        let leaf = self.parse(&pair.0, &pair.1)?;
        let (now, expiry) = (Timestamp::now(), leaf.validity.not_after);
        if !leaf.validity.covers(now) {
            let why = format!("it is valid only from {} to {expiry}", leaf.validity.not_before);
            if self.serving.validity().is_some_and(|validity| validity.covers(now)) {
                return Err(unusable(&self.certificate, &why));
            }
            warn!(why, "the API server will refuse this certificate, and there is no other");
        }
        self.serving.swap(leaf, None);
        self.loaded = Some(pair);
        info!(path = %self.certificate.display(), %expiry, "loaded the serving certificate");
        Ok(())
    }

    fn parse(&self, certificate: &[u8], key: &[u8]) -> Result<Leaf, Error> {
        let chain = certificates(&self.certificate, certificate)?;
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| unusable(&self.key, &"it must hold an unencrypted PEM key: PKCS#1, PKCS#8 or SEC1"))?;
        Leaf::new(chain, key).map_err(|error| match error {
            Error::Tls(rustls::Error::InconsistentKeys(_)) => unusable(&self.key, &"it is not the key of tls.crt"),
            Error::Tls(rustls::Error::General(why)) => unusable(&self.key, &why),
            other => unusable(&self.certificate, &other),
        })
    }
}
