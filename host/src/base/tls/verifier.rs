//! Verifies a server's certificate. [`Verifier`] trusts the certificates of `tls.ca`, both as
//! themselves and as authorities, and falls back on the system's roots.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme, crypto,
};
use rustls_platform_verifier::Verifier as SystemVerifier;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;

use super::PROVIDER;

/// The system's roots are loaded on first use. Loading takes a while, and fails on a system that
/// has no roots and needs none.
static SYSTEM_VERIFIER: LazyLock<Result<SystemVerifier, Error>> =
    LazyLock::new(|| SystemVerifier::new(PROVIDER.clone()));

type Verification = Result<ServerCertVerified, Error>;

/// Whether a certificate that `tls.ca` vouches for must also name the host.
#[derive(Debug, PartialEq)]
pub(super) enum NameCheck {
    Required,
    Skipped,
}

/// A verifier that trusts the system's roots, and the certificates of `tls.ca` besides.
#[derive(Debug)]
pub(super) struct Verifier {
    ca_certificates: Vec<CertificateDer<'static>>,
    /// This verifies chains that end in `ca_certificates`. It is absent if none can be a root.
    ca_verifier: Option<Arc<WebPkiServerVerifier>>,
    name_check: NameCheck,
}

impl Verifier {
    /// Returns a verifier for the certificates of `tls.ca`, of which there may be none.
    pub fn new(ca_certificates: Vec<CertificateDer<'static>>, name_check: NameCheck) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(ca_certificates.iter().cloned());
        let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone());
        Self {
            ca_certificates,
            ca_verifier: builder.build().ok(),
            name_check,
        }
    }

    /// Turns an error about the host's name into a success if the name need not match. The name is
    /// checked last, so such an error means that all else was right.
    fn apply_name_check(&self, verification: Verification) -> Verification {
        let is_name_mismatch = matches!(
            verification,
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
            ))
        );
        if is_name_mismatch && self.name_check == NameCheck::Skipped {
            Ok(ServerCertVerified::assertion())
        } else {
            verification
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verification {
        if self.ca_certificates.iter().any(|ca| ca == certificate) {
            return self.apply_name_check(verify_pinned(certificate, name, now));
        }
        if let Some(ca_verifier) = &self.ca_verifier {
            match ca_verifier.verify_server_cert(certificate, chain, name, ocsp, now) {
                // The system may know the issuer.
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                verification => return self.apply_name_check(verification),
            }
        }
        let system_verifier = SYSTEM_VERIFIER.as_ref().map_err(Error::clone)?;
        system_verifier.verify_server_cert(certificate, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}

/// Verifies the dates and the name of a certificate that is itself in `tls.ca`. `openssl req -x509`
/// marks one as an authority and names the host only in its subject, and rustls would refuse it for
/// either.
fn verify_pinned(certificate: &CertificateDer, name: &ServerName, now: UnixTime) -> Verification {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let fields = parsed.tbs_certificate;
    let validity = fields.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    let lacks_alt_names = matches!(fields.get::<SubjectAltName>(), Ok(None));
    let is_named_by_subject = lacks_alt_names && has_common_name(&fields.subject.to_string(), name);
    if !is_named_by_subject {
        verify_server_name(&certificate.try_into()?, name)?;
    }
    Ok(ServerCertVerified::assertion())
}

fn has_common_name(subject: &str, name: &ServerName) -> bool {
    let expected = format!("CN={}", name.to_str());
    subject
        .split(',')
        .any(|part| part.eq_ignore_ascii_case(&expected))
}
