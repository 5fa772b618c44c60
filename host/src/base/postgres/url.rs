//! Reads a connection URL as `psql` does, and restates it for tokio-postgres, which takes fewer forms.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::describe;
use crate::base::tls::Tls;

/// These change nothing for a client that always speaks UTF-8, has no Kerberos and names itself.
const IGNORED: [&str; 7] = [
    "client_encoding",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "sslcompression",
    "sslsni",
];

/// The query of a URL, with its values still percent-encoded. As in `psql`, the last of a name counts.
struct Parameters<'a>(IndexMap<&'a str, &'a str>);

/// `tls` is the config's table, and files that the URL names are relative to `folder`. No error
/// quotes the URL.
pub fn parse(url: &str, tls: Option<&Tls>, folder: &Path) -> Result<(Config, Tls)> {
    let rest = ["postgres://", "postgresql://"]
        .iter()
        .find_map(|scheme| url.strip_prefix(scheme));
    let rest = rest.context("expected a URL like \"postgres://user:${PASSWORD}@host/database\"")?;
    ensure!(
        rest.matches('@').count() <= 1,
        "write an `@` in a name or password as `%40`, or put it in a variable"
    );
    let (login, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let mut parameters = Parameters(
        pairs
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
            .collect(),
    );

    let mode = parameters.take_ssl_mode()?;
    let has_tls_keys = tls.is_some() || parameters.0.contains_key("sslrootcert");
    let mut tls = parameters.take_files(tls.cloned().unwrap_or_default(), folder)?;
    tls.ca_vouches_for_any_name = mode == Some("verify-ca");
    let mut query = parameters.take_servers(servers);
    query.extend(parameters.into_known()?);

    let mut config: Config = format!("postgres://{login}/{database}?{}", query.join("&"))
        .parse()
        .map_err(|error| match url.contains("password=") {
            true => anyhow!("it is no PostgreSQL URL; is the password percent-encoded?"),
            false => anyhow!(
                "it is no PostgreSQL URL that poller can use: {}",
                describe(error)
            ),
        })?;
    ensure!(!config.get_hosts().is_empty(), "it names no host");
    // A certificate is always verified, so `require` does what `verify-full` does.
    config.ssl_mode(match mode {
        None if !has_tls_keys && config.get_hosts().iter().all(is_local) => SslMode::Disable,
        Some("disable") => SslMode::Disable,
        Some("allow" | "prefer") => SslMode::Prefer,
        _ => SslMode::Require,
    });
    Ok((config, tls))
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost"
                || name
                    .parse()
                    .is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

impl<'a> Parameters<'a> {
    fn take(&mut self, name: &str) -> Option<&'a str> {
        self.0.shift_remove(name)
    }

    fn take_ssl_mode(&mut self) -> Result<Option<&'a str>> {
        const MODES: [&str; 6] = [
            "disable",
            "allow",
            "prefer",
            "require",
            "verify-ca",
            "verify-full",
        ];
        let asks_for_tls = self.0.get("ssl") == Some(&"true");
        if asks_for_tls {
            self.take("ssl");
        }
        let mode = self.take("sslmode").or(asks_for_tls.then_some("require"));
        ensure!(
            mode.is_none_or(|mode| MODES.contains(&mode)),
            "`sslmode` is one of {}",
            MODES.join(", ")
        );
        Ok(mode)
    }

    /// Adds the certificates that the URL names to `tls`.
    fn take_files(&mut self, mut tls: Tls, folder: &Path) -> Result<Tls> {
        let mut read = |name: &str| match self.take(name) {
            // The system's roots are always trusted.
            None | Some("system" | "") => Ok(None),
            Some(path) => {
                std::fs::read(folder.join(&*percent_decode_str(path).decode_utf8_lossy()))
                    .map(Some)
                    .with_context(|| format!("cannot read the file of `{name}`"))
            }
        };
        let (ca, certificate, key) = (read("sslrootcert")?, read("sslcert")?, read("sslkey")?);
        ensure!(
            certificate.is_some() || key.is_none(),
            "`sslkey` needs `sslcert`"
        );
        ensure!(
            (ca.is_none() || tls.ca.is_none()) && (certificate.is_none() || tls.identity.is_none()),
            "a certificate is named both in the URL and in `tls`"
        );
        tls.ca = tls.ca.or(ca);
        if let Some(certificate) = certificate {
            tls.identity = Some((certificate.clone(), key.unwrap_or(certificate)));
        }
        tls.config()?;
        Ok(tls)
    }

    /// Returns the hosts and ports as parameters. Those of the query replace those of `servers`.
    fn take_servers(&mut self, servers: &'a str) -> Vec<String> {
        let split = |server: &'a str| match server.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host.trim_matches(['[', ']']), port),
            _ => (server.trim_matches(['[', ']']), ""),
        };
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split).unzip();
        let hosts = self
            .take("host")
            .map_or(hosts, |hosts| hosts.split(',').collect());
        let ports = self.take("port").map_or(ports.join(","), str::to_owned);
        let hosts = hosts.into_iter().filter(|host| !host.is_empty());
        hosts
            .map(|host| format!("host={host}"))
            .chain([format!("port={ports}")])
            .collect()
    }

    /// Returns the other parameters, under the names and values that tokio-postgres knows.
    fn into_known(self) -> Result<Vec<String>> {
        let mut known = Vec::new();
        for pair in self.0 {
            let (name, value) = match pair {
                (name, _) if IGNORED.contains(&name) => continue,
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
            known.push(format!("{name}={value}"));
        }
        Ok(known)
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
