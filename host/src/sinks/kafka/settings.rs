//! Reads the keys that say how to reach the brokers, and turns them into librdkafka's properties.

use std::env;

use anyhow::Result;

use crate::base::secrets::Secrets;
use crate::base::tls::Tls;
use crate::config::{ConfigKey, ConfigTable, ConfigValue, Shape, TLS, read_tls};

const MAX_TOPIC_LENGTH: usize = 249;
/// OpenSSL takes the system's authorities from these variables, if one is set.
const ROOT_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
const COMPRESSIONS: [&str; 5] = ["lz4", "zstd", "gzip", "snappy", "none"];
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// The keys of [`ClientKeys`].
pub const CLIENT_KEYS: &[ConfigKey] = &[
    ConfigKey(
        "brokers",
        Shape::OneOrMany(&Shape::Text),
        "One or more brokers, like kafka.internal:9092.",
    ),
    ConfigKey("topic", Shape::Text, "A topic that exists."),
    ConfigKey(
        "compression",
        Shape::Choice(&COMPRESSIONS),
        "How records are compressed (lz4).",
    ),
    ConfigKey(
        "tls",
        Shape::BooleanOr(&TLS),
        "Whether to use TLS, or the certificates to trust and to present (false).",
    ),
    ConfigKey(
        "sasl",
        Shape::Table(&[&[
            ConfigKey("mechanism", Shape::Choice(&MECHANISMS), "How to log in."),
            ConfigKey("username", Shape::Text, "The user."),
            ConfigKey("password", Shape::Text, "The password."),
        ]]),
        "The login.",
    ),
];

/// The values of [`CLIENT_KEYS`], as they are written.
pub struct ClientKeys<'a> {
    brokers: Option<ConfigValue<'a>>,
    topic: Option<ConfigValue<'a>>,
    compression: Option<&'static str>,
    tls: Option<ConfigValue<'a>>,
    sasl: Option<ConfigValue<'a>>,
}

/// How to reach one topic.
pub struct ClientSettings {
    pub topic: String,
    brokers: String,
    /// The properties of librdkafka that the config decides.
    pub properties: Vec<(&'static str, String)>,
    pub secrets: Secrets,
}

impl<'a> ClientKeys<'a> {
    /// Asks the table for each of [`CLIENT_KEYS`].
    pub fn read(table: &mut ConfigTable<'a>) -> Result<Self> {
        Ok(Self {
            brokers: table.get("brokers"),
            topic: table.get("topic"),
            compression: table.read("compression", |value| {
                value.one_of(&COMPRESSIONS.map(|name| (name, name)))
            })?,
            tls: table.get("tls"),
            sasl: table.get("sasl"),
        })
    }

    /// Checks the values, and loads the certificates.
    pub fn into_settings(self, table: &ConfigTable) -> Result<ClientSettings> {
        let brokers = read_brokers(&table.require("brokers", self.brokers)?)?;
        let topic = table.require("topic", self.topic)?.text_matching(
            "a topic of letters, digits, `.`, `_` and `-`, with no template",
            is_valid_topic,
        )?;
        let tls = match &self.tls {
            Some(value) if value.node.is_table() => Some(read_tls(value)?),
            Some(value) if value.boolean()? => Some(Default::default()),
            _ => None,
        };
        let protocol = match (&self.sasl, &tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        let mut properties = vec![
            ("bootstrap.servers", brokers.clone()),
            ("security.protocol", protocol.into()),
            (
                "compression.type",
                self.compression.unwrap_or(COMPRESSIONS[0]).into(),
            ),
        ];
        let mut secrets = Secrets::default();
        if let Some(tls) = &tls {
            properties.extend(tls_properties(tls));
        }
        if let Some(sasl) = &self.sasl {
            properties.extend(read_sasl(sasl, &mut secrets)?);
        }
        Ok(ClientSettings {
            topic,
            brokers,
            properties,
            secrets,
        })
    }
}

impl ClientSettings {
    /// Returns the topic and the brokers, for messages.
    pub fn address(&self) -> String {
        format!("the topic `{}` at {}", self.topic, self.brokers)
    }
}

/// Reads a list of brokers, or one string with commas between them. No error quotes an address,
/// since one with a login in it is a likely mistake.
fn read_brokers(value: &ConfigValue) -> Result<String> {
    let entries = value
        .list_of(|entry| entry.unquoted_text(&mut Secrets::default()))?
        .join(",");
    let brokers: Vec<_> = entries
        .split(',')
        .map(str::trim)
        .filter(|broker| !broker.is_empty())
        .collect();
    value.check(
        !brokers.is_empty() && brokers.iter().all(|broker| is_host_and_port(broker)),
        "expected brokers like \"kafka.internal:9092\", with no scheme and no login",
    )?;
    Ok(brokers.join(","))
}

fn is_host_and_port(text: &str) -> bool {
    let has_valid_port = |authority: http::uri::Authority| {
        authority.port_u16().is_some() || authority.host() == text
    };
    !text.contains('@') && !text.starts_with(':') && text.parse().is_ok_and(has_valid_port)
}

fn is_valid_topic(topic: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    topic.chars().all(is_allowed)
        && topic.len() <= MAX_TOPIC_LENGTH
        && !matches!(topic, "" | "." | "..")
}

fn tls_properties(tls: &Tls) -> Vec<(&'static str, String)> {
    let text = |pem: &[u8]| String::from_utf8_lossy(pem).into_owned();
    let mut properties = Vec::new();
    if let Some(ca) = &tls.ca {
        properties.push(("ssl.ca.pem", text(ca)));
    } else if ROOT_VARIABLES
        .iter()
        .all(|name| env::var_os(name).is_none())
    {
        // The OpenSSL that is built in does not know where this system keeps its authorities.
        properties.push(("ssl.ca.location", "probe".into()));
    }
    if let Some((certificate, key)) = &tls.identity {
        properties.push(("ssl.certificate.pem", text(certificate)));
        properties.push(("ssl.key.pem", text(key)));
    }
    properties
}

fn read_sasl(value: &ConfigValue, secrets: &mut Secrets) -> Result<[(&'static str, String); 3]> {
    let mut table = value.table()?;
    let mechanism = table.read("mechanism", |value| {
        value.one_of(&MECHANISMS.map(|name| (name, name)))
    })?;
    let username = table.read("username", |value| value.unquoted_text(secrets))?;
    let password = table.read("password", |value| value.unquoted_text(secrets))?;
    table.finish()?;
    let mechanism = table.require("mechanism", mechanism)?;
    let username = table.require("username", username)?;
    let password = table.require("password", password)?;
    secrets.add_login("username", &username);
    secrets.add_credential("password", &password, None);
    Ok([
        ("sasl.mechanism", mechanism.into()),
        ("sasl.username", username),
        ("sasl.password", password),
    ])
}
