//! TLS for clients. [`Tls`] says which servers to trust and which certificate to present, and
//! builds the rustls [`ClientConfig`] for that.

mod verifier;

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use rustls::ClientConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use verifier::{NameCheck, Verifier};

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

/// The TLS settings of a connection. It holds the contents of the PEM files, not their paths.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// The certificates that are trusted besides the system's roots.
    pub ca: Option<Vec<u8>>,
    /// The client's certificate and its private key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// Whether a certificate from `ca` is good for any host, as with PostgreSQL's `verify-ca`. One
    /// from the system's roots must always name the host, since anyone can get such a certificate.
    pub ca_vouches_for_any_name: bool,
}

impl Tls {
    /// Returns a client config that offers HTTP/2 and HTTP/1.1 by ALPN.
    pub fn config_with_alpn(&self) -> Result<ClientConfig> {
        let mut config = self.config()?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }

    /// Returns a client config without ALPN. An error names the config key that is at fault.
    pub fn config(&self) -> Result<ClientConfig> {
        let verifier = Arc::new(self.verifier()?);
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let Some((certificate, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| anyhow!("`key`: it holds no unencrypted private key in PEM"))?;
        let chain = parse_certificates(certificate).context("`cert`")?;
        builder
            .with_client_auth_cert(chain, key)
            .context("`key` does not go with `cert`")
    }

    fn verifier(&self) -> Result<Verifier> {
        let ca_certificates = match &self.ca {
            Some(pem) => parse_certificates(pem).context("`ca`")?,
            None => Vec::new(),
        };
        let name_check = if self.ca_vouches_for_any_name {
            NameCheck::Skipped
        } else {
            NameCheck::Required
        };
        Ok(Verifier::new(ca_certificates, name_check))
    }
}

/// Returns a message that says what to set, if the cause is a TLS error that the config can cure.
pub fn certificate_advice(cause: &str) -> Option<&'static str> {
    if cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
        Some(
            "the server's certificate is not from a trusted authority; for a private or \
             self-signed one, set `tls.ca`",
        )
    } else if cause.contains("CertificateRequired") {
        Some("the server asks for a client certificate; set `tls.cert` and `tls.key`")
    } else if cause.contains("alert: BadCertificate") {
        Some("the server wants a client certificate that it trusts; set `tls.cert` and `tls.key`")
    } else {
        None
    }
}

fn parse_certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = parsed.unwrap_or_default();
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM");
    Ok(certificates)
}
