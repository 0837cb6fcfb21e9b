//! `--tls cert-manager`: a self-signed Issuer signs a CA, and that signs the serving certificate.
//!
//! The CA in between outlives the serving certificates, so `caBundle` need not change when one is renewed.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use stackgate_certs::cert_manager::certificate::{
    Certificate, CertificateIssuerRef, CertificatePrivateKey, CertificatePrivateKeyAlgorithm,
    CertificatePrivateKeyRotationPolicy as KeyRotation, CertificateSpec,
};
use stackgate_certs::cert_manager::issuer::{Issuer, IssuerCa, IssuerSelfSigned, IssuerSpec};

use super::{Args, Stream, metadata};
use crate::install::{self, NAME};

pub const SERVING_SECRET: &str = "stackgate-tls";
const SELF_SIGNED: &str = "stackgate-self-signed";
/// The name of cert-manager's CA. It differs from that of the self-managed CA's Secret, so that an install can switch
/// between the two.
const CA: &str = "stackgate-issuer";
const TEN_YEARS: &str = "87600h0m0s";

/// The annotation that has cert-manager fill in `caBundle`.
pub fn injection(args: &Args) -> BTreeMap<String, String> {
    [("cert-manager.io/inject-ca-from".to_owned(), format!("{}/{NAME}", args.namespace))].into()
}

pub fn add(stream: &mut Stream, args: &Args) -> Result<()> {
    let named = |name| metadata(name, Some(&args.namespace));

    let spec = IssuerSpec { self_signed: Some(IssuerSelfSigned::default()), ca: None };
    stream.add(&Issuer { metadata: named(SELF_SIGNED), spec })?;
    let spec = CertificateSpec {
        is_ca: Some(true),
        common_name: Some("Stackgate CA".into()),
        duration: Some(TEN_YEARS.into()),
        // The key is never rotated, so that a renewed CA still verifies the certificates that pods are serving.
        ..certificate(CA, SELF_SIGNED, KeyRotation::Never)
    };
    stream.add(&Certificate { metadata: named(CA), spec })?;

    let spec = IssuerSpec { ca: Some(IssuerCa { secret_name: CA.into(), ..IssuerCa::default() }), self_signed: None };
    stream.add(&Issuer { metadata: named(NAME), spec })?;
    let hosts = install::hosts(&args.namespace, args.url.as_ref());
    let (addresses, domains): (Vec<_>, Vec<_>) = hosts.into_iter().partition(|host| host.parse::<IpAddr>().is_ok());
    let spec = CertificateSpec {
        dns_names: Some(domains),
        ip_addresses: (!addresses.is_empty()).then_some(addresses),
        ..certificate(SERVING_SECRET, NAME, KeyRotation::Always)
    };
    stream.add(&Certificate { metadata: named(NAME), spec })
}

fn certificate(secret: &str, issuer: &str, rotation: KeyRotation) -> CertificateSpec {
    CertificateSpec {
        secret_name: secret.into(),
        issuer_ref: CertificateIssuerRef { name: issuer.into(), kind: Some("Issuer".into()), group: None },
        private_key: Some(CertificatePrivateKey {
            algorithm: Some(CertificatePrivateKeyAlgorithm::Ecdsa),
            rotation_policy: Some(rotation),
            ..CertificatePrivateKey::default()
        }),
        ..CertificateSpec::default()
    }
}
