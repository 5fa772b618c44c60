//! Reads a connection URL as `psql` does, and rewrites it for tokio-postgres, which accepts fewer
//! forms. [`parse`] splits it into [`UrlParts`], and takes out of its [`Parameters`] whatever
//! tokio-postgres would not understand.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::describe;
use crate::base::tls::Tls;

/// These change nothing for a client that always speaks UTF-8, has no Kerberos and names itself.
const IGNORED_PARAMETERS: [&str; 7] = [
    "client_encoding",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "sslcompression",
    "sslsni",
];

const SSL_MODES: [&str; 6] = [
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];

/// Returns the driver's config for a URL, and the TLS settings that go with it. `tls_table` is the
/// config's `tls`, and files that the URL names are relative to `directory`. No error quotes the
/// URL.
pub(super) fn parse(url: &str, tls_table: Option<&Tls>, directory: &Path) -> Result<(Config, Tls)> {
    let parts = UrlParts::split(url)?;
    let mut parameters = Parameters::parse(parts.query);

    let mode = parameters.take_ssl_mode()?;
    let has_tls_settings = tls_table.is_some() || parameters.contains("sslrootcert");
    let mut tls = tls_table.cloned().unwrap_or_default();
    parameters.take_certificates(&mut tls, directory)?;
    tls.ca_vouches_for_any_name = mode == Some("verify-ca");

    let mut pairs = parameters.take_servers(parts.servers);
    pairs.extend(parameters.into_driver_pairs()?);
    let query = pairs.join("&");
    let rewritten = format!("postgres://{}/{}?{query}", parts.login, parts.database);
    let mut config: Config = rewritten
        .parse()
        .map_err(|error| describe_parse_error(error, url))?;
    ensure!(!config.get_hosts().is_empty(), "it names no host");

    let is_all_local = config.get_hosts().iter().all(is_local);
    let ssl_mode = match mode {
        None if is_all_local && !has_tls_settings => SslMode::Disable,
        Some("disable") => SslMode::Disable,
        Some("allow" | "prefer") => SslMode::Prefer,
        // A certificate is always verified, so `require` does what `verify-full` does.
        _ => SslMode::Require,
    };
    config.ssl_mode(ssl_mode);
    Ok((config, tls))
}

fn describe_parse_error(error: tokio_postgres::Error, url: &str) -> Error {
    if url.contains("password=") {
        // The driver's message could quote a piece of the password.
        return anyhow!("it is no PostgreSQL URL; is the password percent-encoded?");
    }
    let reason = describe(error);
    anyhow!("it is no PostgreSQL URL that poller can use: {reason}")
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

/// The parts of a connection URL, still percent-encoded. A part that is missing is empty.
struct UrlParts<'a> {
    /// The user and password, with the `@` after them.
    login: &'a str,
    /// The hosts with their ports, such as `a:5432,b`.
    servers: &'a str,
    database: &'a str,
    query: &'a str,
}

impl<'a> UrlParts<'a> {
    fn split(url: &'a str) -> Result<Self> {
        let rest = url
            .strip_prefix("postgres://")
            .or_else(|| url.strip_prefix("postgresql://"))
            .context("expected a URL like \"postgres://user:${PASSWORD}@host/database\"")?;
        ensure!(
            rest.matches('@').count() <= 1,
            "write an `@` in a name or password as `%40`, or put it in a variable"
        );
        let login_length = rest.find('@').map_or(0, |at| at + 1);
        let (login, rest) = rest.split_at(login_length);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
        Ok(Self {
            login,
            servers,
            database,
            query,
        })
    }
}

/// Splits `db:5432` or `[::1]:5432` into the host and the port, which is empty if there is none.
fn split_host_and_port(server: &str) -> (&str, &str) {
    let (host, port) = match server.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port),
        _ => (server, ""),
    };
    (host.trim_matches(['[', ']']), port)
}

/// The query of a URL, with its values still percent-encoded. As in `psql`, the last value of a
/// name counts.
struct Parameters<'a>(IndexMap<&'a str, &'a str>);

impl<'a> Parameters<'a> {
    fn parse(query: &'a str) -> Self {
        let pairs = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self(pairs.collect())
    }

    fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn take(&mut self, name: &str) -> Option<&'a str> {
        self.0.shift_remove(name)
    }

    /// Removes and returns `sslmode`. Without it, `ssl=true` stands for `require`.
    fn take_ssl_mode(&mut self) -> Result<Option<&'a str>> {
        let mut mode = self.take("sslmode");
        if self.0.get("ssl") == Some(&"true") {
            self.take("ssl");
            mode = mode.or(Some("require"));
        }
        ensure!(
            mode.is_none_or(|mode| SSL_MODES.contains(&mode)),
            "`sslmode` is one of {}",
            SSL_MODES.join(", ")
        );
        Ok(mode)
    }

    /// Removes the parameters that name certificates and keys, and reads those files into `tls`.
    fn take_certificates(&mut self, tls: &mut Tls, directory: &Path) -> Result<()> {
        let ca = self.take_file("sslrootcert", directory)?;
        let certificate = self.take_file("sslcert", directory)?;
        let key = self.take_file("sslkey", directory)?;
        ensure!(
            certificate.is_some() || key.is_none(),
            "`sslkey` needs `sslcert`"
        );
        let has_two_cas = ca.is_some() && tls.ca.is_some();
        let has_two_identities = certificate.is_some() && tls.identity.is_some();
        ensure!(
            !has_two_cas && !has_two_identities,
            "a certificate is named both in the URL and in `tls`"
        );
        if ca.is_some() {
            tls.ca = ca;
        }
        if let Some(certificate) = certificate {
            // One file may hold both.
            let key = key.unwrap_or_else(|| certificate.clone());
            tls.identity = Some((certificate, key));
        }
        // This finds a bad file now rather than at the first connection.
        tls.config()?;
        Ok(())
    }

    /// Removes a parameter, and returns the contents of the file that it names.
    fn take_file(&mut self, name: &str, directory: &Path) -> Result<Option<Vec<u8>>> {
        let path = match self.take(name) {
            // The system's roots are always trusted.
            None | Some("system" | "") => return Ok(None),
            Some(path) => percent_decode_str(path).decode_utf8_lossy(),
        };
        let contents = fs::read(directory.join(&*path))
            .with_context(|| format!("cannot read the file of `{name}`"))?;
        Ok(Some(contents))
    }

    /// Returns the hosts and ports as `name=value` pairs. The parameters `host` and `port` are
    /// removed, and override what `servers` says.
    fn take_servers(&mut self, servers: &'a str) -> Vec<String> {
        let (mut hosts, mut ports): (Vec<_>, Vec<_>) =
            servers.split(',').map(split_host_and_port).unzip();
        if let Some(list) = self.take("host") {
            hosts = list.split(',').collect();
        }
        if let Some(list) = self.take("port") {
            ports = list.split(',').collect();
        }
        let mut pairs: Vec<_> = hosts
            .into_iter()
            .filter(|host| !host.is_empty())
            .map(|host| format!("host={host}"))
            .collect();
        pairs.push(format!("port={}", ports.join(",")));
        pairs
    }

    /// Returns the remaining parameters as `name=value` pairs, in the words of tokio-postgres.
    fn into_driver_pairs(self) -> Result<Vec<String>> {
        let mut pairs = Vec::new();
        for pair in self.0 {
            let (name, value) = match pair {
                (name, _) if IGNORED_PARAMETERS.contains(&name) => continue,
                ("gssencmode", "disable" | "prefer") => continue,
                ("gssencmode", _) => bail!("`gssencmode` can only be `disable` or `prefer`"),
                ("ssl_min_protocol_version", "TLSv1" | "TLSv1.1" | "TLSv1.2") => continue,
                ("sslcertmode", "allow") => continue,
                ("keepalives_count", count) => ("keepalives_retries", count),
                (name @ "target_session_attrs", "primary") => (name, "read-write"),
                (name @ "target_session_attrs", "standby") => (name, "read-only"),
                (name @ "target_session_attrs", "prefer-standby") => (name, "any"),
                other => other,
            };
            pairs.push(format!("{name}={value}"));
        }
        Ok(pairs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(url: &str) -> String {
        let (config, _) = parse(url, None, Path::new("")).unwrap();
        format!(
            "{:?} {:?} {:?}",
            config.get_hosts(),
            config.get_ports(),
            config.get_ssl_mode()
        )
    }

    #[test]
    fn hosts_and_ports_are_those_that_psql_takes() {
        for (url, expected) in [
            ("postgres://u:p@db/app", r#"[Tcp("db")] [5432] Require"#),
            ("postgres://db/app?port=6", r#"[Tcp("db")] [6] Require"#),
            (
                "postgres://db:5?port=6&sslmode=allow",
                r#"[Tcp("db")] [6] Prefer"#,
            ),
            (
                "postgres://a:5,b/app?ssl=true",
                r#"[Tcp("a"), Tcp("b")] [5, 5432] Require"#,
            ),
            ("postgres://[::1]:5/app", r#"[Tcp("::1")] [5] Disable"#),
            ("postgres://[::1]", r#"[Tcp("::1")] [5432] Disable"#),
            (
                "postgres://u@localhost:5/app?host=/run/db",
                r#"[Unix("/run/db")] [5] Disable"#,
            ),
            (
                "postgres://%2Frun%2Fdb/app",
                r#"[Unix("/run/db")] [5432] Disable"#,
            ),
        ] {
            assert_eq!(servers(url), expected, "{url}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        for (query, cause) in [
            ("gssencmode=require", "gssencmode"),
            ("sslmode=verify", "sslmode"),
            ("sslrootcert=absent.pem", "sslrootcert"),
            ("colour=red", "colour"),
        ] {
            let error = parse(&format!("postgres://db?{query}"), None, Path::new(""))
                .err()
                .unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
