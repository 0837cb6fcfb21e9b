//! A certificate authority, and the leaves that it signs.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::Error;
use crate::serving::Leaf;

/// Certificates start in the past, so that an API server whose clock is behind accepts them.
const BACKDATE: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Validity {
    pub fn of(der: &[u8]) -> Result<Self, Error> {
        let certificate = parse(der)?;
        let moment = |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp());
        let validity = certificate.validity();
        // "No expiry" is written as the last second of the year 9999, which is past jiff's range.
        Ok(Self {
            not_before: moment(validity.not_before).unwrap_or(Timestamp::MAX),
            not_after: moment(validity.not_after).unwrap_or(Timestamp::MAX),
        })
    }

    /// When a certificate of ours was made.
    pub fn issued(self) -> Timestamp {
        later(self.not_before, BACKDATE)
    }

    pub fn covers(self, moment: Timestamp) -> bool {
        (self.not_before..self.not_after).contains(&moment)
    }
}

pub(crate) fn later(moment: Timestamp, by: SignedDuration) -> Timestamp {
    moment.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// One CA's certificate, as it appears in a bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Root {
    pub pem: String,
    pub validity: Validity,
}

impl Root {
    /// The certificates of a bundle, without whatever does not parse.
    pub fn all_in(bundle: &[u8]) -> Vec<Self> {
        let root = |block: &str| {
            let pem = format!("{}\n", &block[block.rfind("-----BEGIN CERTIFICATE-----")?..]);
            let validity = Validity::of(&CertificateDer::from_pem_slice(pem.as_bytes()).ok()?).ok()?;
            Some(Self { pem, validity })
        };
        String::from_utf8_lossy(bundle).split_inclusive("-----END CERTIFICATE-----").filter_map(root).collect()
    }
}

#[derive(Clone)]
pub(crate) struct Authority {
    pub root: Root,
    issuer: Arc<Issuer<'static, KeyPair>>,
}

impl Authority {
    pub fn generate(now: Timestamp, lifetime: SignedDuration) -> Result<Self, Error> {
        let key = KeyPair::generate()?;
        // Each CA gets a unique name, so that a verifier does not try the wrong CA of a bundle.
        let mut params = params(Vec::new(), &format!("Stackgate CA {}", now.as_millisecond()), now, lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Self::from_pem(params.self_signed(&key)?.pem().as_bytes(), key.serialize_pem().as_bytes())
    }

    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self, Error> {
        let refuse = |why: &str| Error::Parse(why.to_owned());
        let root = Root::all_in(certificate).into_iter().next().ok_or_else(|| refuse("there is no PEM certificate"))?;
        let der = CertificateDer::from_pem_slice(root.pem.as_bytes()).map_err(|_| refuse("it is not PEM"))?;
        let key = KeyPair::from_pem(&String::from_utf8_lossy(key)).map_err(|_| refuse("its key is not PKCS#8 PEM"))?;
        let parsed = parse(&der)?;
        if !parsed.is_ca() || parsed.public_key().raw != key.subject_public_key_info() {
            return Err(refuse("it is not a CA with the given key"));
        }
        Ok(Self { root, issuer: Arc::new(Issuer::from_ca_cert_der(&der, key)?) })
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A serving certificate for host names and IP addresses, with a new key that never leaves this process.
    pub fn sign(&self, hosts: &[String], now: Timestamp, lifetime: SignedDuration) -> Result<Leaf, Error> {
        let key = KeyPair::generate()?;
        let mut params = params(hosts.to_vec(), "Stackgate", now, lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Leaf::new(vec![params.signed_by(&key, &self.issuer)?.into()], key.into())
    }
}

fn params(hosts: Vec<String>, name: &str, now: Timestamp, life: SignedDuration) -> Result<CertificateParams, Error> {
    let date = |at: Timestamp| OffsetDateTime::from_unix_timestamp(at.as_second()).map_err(|_| rcgen::Error::Time);
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = date(later(now, -BACKDATE))?;
    params.not_after = date(later(now, life))?;
    Ok(params)
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    X509Certificate::from_der(der).map(|(_, certificate)| certificate).map_err(|why| Error::Parse(why.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn authority() -> Authority {
        Authority::generate(Timestamp::now(), SignedDuration::from_hours(1)).unwrap()
    }

    #[test]
    fn a_ca_reads_back_only_with_its_own_key() {
        let (ours, other) = (authority(), authority());
        let read = |key: &Authority| Authority::from_pem(ours.root.pem.as_bytes(), key.key_pem().as_bytes());
        assert_eq!(read(&ours).unwrap().root, ours.root);
        assert_eq!(
            read(&other).err().unwrap().to_string(),
            "cannot parse a certificate: it is not a CA with the given key"
        );
    }

    #[test]
    fn a_bundle_gives_its_certificates_whatever_lies_between_them() {
        let (first, second) = (authority().root, authority().root);
        let broken = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let bundle = format!("# ours\n{}{broken}{}-----BEGIN CERTIFICATE-----\ncut", first.pem, second.pem);
        assert_eq!(Root::all_in(bundle.as_bytes()), [first, second]);
    }
}
