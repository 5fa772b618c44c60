//! Whom to trust, and who we are.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(crypto::aws_lc_rs::default_provider()));
/// Loaded on first use: that takes a while, and fails on a system that has no roots and needs none.
static SYSTEM: LazyLock<Result<rustls_platform_verifier::Verifier, Error>> =
    LazyLock::new(|| rustls_platform_verifier::Verifier::new(PROVIDER.clone()));

/// The contents of the PEM files.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    pub ca: Option<Vec<u8>>,
    /// The certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// Whether a certificate from `ca` is good for any host, as PostgreSQL's `verify-ca` has it. One
    /// from the system's roots must always name the host, since anyone can get such a certificate.
    pub ca_vouches_for_any_name: bool,
}

impl Tls {
    pub fn for_http(&self) -> Result<ClientConfig> {
        let mut config = self.config()?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }

    pub fn config(&self) -> Result<ClientConfig> {
        let own = self
            .ca
            .as_deref()
            .map(certificates)
            .transpose()
            .context("`ca`")?
            .unwrap_or_default();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(own.iter().cloned());
        let private = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone())
            .build()
            .ok();
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?;
        let trust = Trust {
            own,
            private,
            accepts_any_name: self.ca_vouches_for_any_name,
        };
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        let Some((certificate, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| anyhow!("`key`: it holds no unencrypted private key in PEM"))?;
        builder
            .with_client_auth_cert(certificates(certificate).context("`cert`")?, key)
            .context("`key` does not go with `cert`")
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .unwrap_or_default();
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM");
    Ok(certificates)
}

/// The system's roots, and those of `tls.ca` besides.
#[derive(Debug)]
struct Trust {
    own: Vec<CertificateDer<'static>>,
    private: Option<Arc<WebPkiServerVerifier>>,
    accepts_any_name: bool,
}

impl Trust {
    /// The name is checked last, so an error about it means that all else was right.
    fn judge_name(
        &self,
        verdict: Result<ServerCertVerified, Error>,
    ) -> Result<ServerCertVerified, Error> {
        match verdict {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.accepts_any_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.own.iter().any(|own| own == certificate) {
            return self.judge_name(verify_pinned(certificate, name, now));
        }
        match self
            .private
            .as_ref()
            .map(|private| private.verify_server_cert(certificate, chain, name, ocsp, now))
        {
            None | Some(Err(Error::InvalidCertificate(CertificateError::UnknownIssuer))) => SYSTEM
                .as_ref()
                .map_err(Error::clone)?
                .verify_server_cert(certificate, chain, name, ocsp, now),
            Some(verdict) => self.judge_name(verdict),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER
            .signature_verification_algorithms
            .supported_schemes()
    }
}

/// For the very certificate that the user gave. `openssl req -x509` marks it as an authority and
/// names the host only in its subject, and rustls would refuse it for either.
fn verify_pinned(
    certificate: &CertificateDer,
    name: &ServerName,
    now: UnixTime,
) -> Result<ServerCertVerified, Error> {
    let parsed =
        x509_cert::Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let fields = parsed.tbs_certificate();
    let [from, until] = [fields.validity().not_before, fields.validity().not_after]
        .map(|time| time.to_unix_duration().as_secs());
    let has_common_name = || {
        fields
            .subject()
            .to_string()
            .split(',')
            .any(|part| part.eq_ignore_ascii_case(&format!("CN={}", name.to_str())))
    };
    match fields.get_extension::<SubjectAltName>() {
        _ if now.as_secs() < from => return Err(CertificateError::NotValidYet.into()),
        _ if now.as_secs() > until => return Err(CertificateError::Expired.into()),
        Ok(None) if has_common_name() => {}
        _ => rustls::client::verify_server_name(&certificate.try_into()?, name)?,
    }
    Ok(ServerCertVerified::assertion())
}
