//! Every key of `poller.toml`.

use super::shape::Key;
use super::shape::Shape::{self, *};

pub const ROOT: Shape = Table(&[&[
    Key("state", STATE, "Where watermarks, keys and undelivered events are kept."),
    Key("admin", ADMIN, "The web page, /metrics and /healthz."),
    Key("modules", Named(&MODULE), "WebAssembly modules, by name."),
    Key(
        "connections",
        Named(&Table(&[CONNECTION])),
        "What several sources and sinks share, by name.",
    ),
    Key(
        "sources",
        Named(&Table(&[SOURCE, HOOKS, WAITING, REQUEST, SENDER, CONNECTION])),
        "What is polled, by name.",
    ),
    Key("sinks", Named(&SINK), "Where events go, by name."),
]]);

const STATE: Shape = Table(&[&[
    Key("url", Text, "A SQLite file (poller.db), or postgres://… for several machines."),
    Key("max_outbox", Size, "A source pauses while this much of it is undelivered or dead (1GiB)."),
    Key("lease", Duration, "PostgreSQL: how soon a dead node's work moves on (15s)."),
    Key("schema", Text, "PostgreSQL: where the tables are (poller)."),
    Key("tls", TLS, "PostgreSQL: certificates."),
]]);

const ADMIN: Shape = Table(&[&[
    Key("listen", Text, "An address like 127.0.0.1:9464."),
    Key("token", Text, "What a client must send. Needed beyond loopback."),
    Key("hosts", Some(&Text), "The names under which it is reached."),
]]);

const MODULE: Shape = Table(&[&[
    Key("path", Text, "A WebAssembly component."),
    Key("sha256", Text, "The digest that the file must have."),
    Key("memory", Size, "For one instance (1GiB)."),
    Key("timeout", Duration, "For one hook on one page (10s)."),
    Key("max_reply", Size, "What one hook may return (256MiB)."),
]]);

const TLS: Shape = Table(&[&[
    Key("ca", Text, "A private authority, or the server's own certificate, in PEM."),
    Key("cert", Text, "A client certificate, in PEM."),
    Key("key", Text, "Its key."),
]]);

const BACKOFF: Shape = Choice(&["fixed", "linear", "exponential"]);

const CONNECTION: &[Key] = &[
    Key(
        "base_url",
        Some(&Text),
        "What a relative url is appended to: one, a list, or srv+https://name.",
    ),
    Key("headers", Named(&Any), "Sent to the configured origin only."),
    Key("auth", AUTH, "How to log in."),
    Key("tls", TLS, "Certificates."),
    Key("dns", Text, "A name server in place of the system's."),
    Key(
        "allow_origins",
        Some(&Text),
        "Other origins that a hook or an item may send a request to.",
    ),
    Key("follow_redirects", Boolean, "Up to ten (true)."),
    Key("connect_timeout", Duration, "To connect (10s)."),
    Key("read_timeout", Duration, "Between bytes (60s)."),
    Key("idle_timeout", Duration, "How long an unused connection stays open (90s)."),
    Key("timeout", Duration, "For a whole request (10m)."),
    Key("max_body", Size, "After decompression (64MiB)."),
    Key("max_connections", Count, "Requests under way at once."),
    Key("max_connections_per_host", Count, "The same for each origin (64)."),
    Key("rate_limit", Text, "Like 10/s or 5000/h."),
    Key(
        "retry",
        Table(&[&[
            Key("times", Count, "Tries after the first (5)."),
            Key("delay", Duration, "Before the first of them (1s)."),
            Key("max_delay", Duration, "The longest delay (60s)."),
            Key("backoff", BACKOFF, "How the delay grows (exponential)."),
        ]]),
        "How a failed request is repeated.",
    ),
];

const REQUEST: &[Key] = &[
    Key(
        "method",
        Choice(&["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]),
        "GET for a source, else POST.",
    ),
    Key("url", Text, "Absolute, or appended to base_url. A template."),
    Key("query", Named(&Any), "Parameters, as templates."),
    Key("json", Any, "The body, as JSON."),
    Key("form", Named(&Any), "The body, as a form."),
    Key("body", Any, "The body, as text."),
];

const SENDER: &[Key] = &[
    Key("connection", Text, "The name of a connection."),
    Key("success", Any, "Accepted statuses (200..299)."),
    Key("concurrency", Count, "Requests of a sink, or runs of a chain, at once (16)."),
    Key("expire", Duration, "How long an event or a run is tried for (24h)."),
];

const SOURCE: &[Key] = &[
    Key("every", Duration, "The time between the starts of polls (60s)."),
    Key("cron", Text, "Five fields for Unix cron, six or seven for Quartz."),
    Key("timezone", Text, "For cron, and for times that name no zone (UTC)."),
    Key(
        "csv",
        Table(&[&[
            Key("delimiter", Text, "One character (found from the file)."),
            Key("quote", TextOr(&Boolean), "One character, or false if quotes are text (\")."),
            Key("skip", Count, "Lines above the heading (0)."),
            Key("columns", Some(&Text), "The columns' names, for a file without a heading."),
        ]]),
        "The dialect of a CSV body.",
    ),
    Key(
        "format",
        Choice(&["json", "ndjson", "xml", "feed", "csv", "text"]),
        "Of the body (by its Content-Type).",
    ),
    Key("charset", Text, "Of the body (as declared, else UTF-8)."),
    Key("module", Text, "A module, for every hook that it exports."),
    Key("settings", Named(&Any), "For the source's modules."),
    Key("initial_watermark", Any, "Where the first poll starts. It may be a template over now."),
    Key("watermark_unit", Choice(&["s", "ms", "us", "ns"]), "Makes a number a time."),
    Key("lookback", Duration, "Sets the watermark back in requests."),
    Key("dedupe", Choice(&["changes", "key", "off"]), "Which items are skipped."),
    Key("remember", Duration, "How long a key is kept that no poll returns (30d)."),
    Key("atomic", Boolean, "Holds a poll's events until its last page is in."),
    Key("reverse", Boolean, "The same, and delivers them last to first."),
    Key("max_pages", Count, "In one go, or for a whole poll that holds its events (100000)."),
    Key("max_held", Size, "The most that a poll may hold back on disk (4GiB)."),
    Key(
        "recheck",
        Boolean,
        "Reads pages twice before the watermark passes (if they are by position).",
    ),
    Key("etag", Boolean, "Sends If-None-Match where a 304 can be trusted (true)."),
    Key("empty", Any, "Statuses that mean no items and no next page."),
    Key("for_each", Text, "Runs once for each event of this source."),
    Key("sink", Some(&Text), "Where its events go (stdout)."),
];

const HOOK: Shape = TextOr(&Table(&[&[Key("module", Text, "The module that answers this hook.")]]));

const HOOKS: &[Key] = &[
    Key("retry_when", HOOK, "Whether to repeat the request."),
    Key("reset_when", HOOK, "Whether the watermark has expired."),
    Key("fail_when", HOOK, "Whether a success hides an error."),
    Key("until", HOOK, "Whether the wait is over."),
    Key("split", HOOK, "The items of a body."),
    Key("key", HOOK, "What an item is about."),
    Key("watermark", HOOK, "An item's place in the order."),
    Key("response_watermark", HOOK, "A token for the next poll."),
    Key("count_rows", HOOK, "The API's own list on a page, or its length."),
    Key("next_url", HOOK, "The next page's URL."),
    Key("next_cursor", HOOK, "The next page's cursor."),
];

const WAITING: &[Key] = &[
    Key("backoff", BACKOFF, "How the time between the polls of a wait grows (fixed)."),
    Key("max_interval", Duration, "The longest of those times."),
    Key("max_polls", Count, "The wait fails after this many polls."),
    Key("deadline", Duration, "The wait fails after this long."),
    Key("emit", Choice(&["final", "every"]), "Which answers of a wait become events (final)."),
    Key("await_signal", Boolean, "Holds the final events until `poller complete`."),
];

const AUTH: Shape = Kinds(&[
    (
        "basic",
        &[&[
            Key("username", Text, "The user."),
            Key("password", Text, "The password."),
            Key("preemptive", Boolean, "If false, waits for a 401 (true)."),
        ]],
    ),
    ("bearer", &[&[Key("token", Text, "The token.")]]),
    (
        "api_key",
        &[&[
            Key("header", Text, "The header that it goes in."),
            Key("query", Text, "Or the parameter."),
            Key("value", Text, "The key."),
        ]],
    ),
    (
        "oauth1",
        &[&[
            Key("consumer_key", Text, "The client's name."),
            Key("consumer_secret", Text, "The client's secret."),
            Key("token", Text, "The user's token."),
            Key("token_secret", Text, "Its secret."),
            Key("realm", Text, "The realm."),
            Key(
                "signature_method",
                Choice(&["HMAC-SHA1", "HMAC-SHA256"]),
                "How to sign (HMAC-SHA1).",
            ),
        ]],
    ),
    (
        "oauth2",
        &[&[
            Key("token_url", Text, "Where tokens come from."),
            Key("client_id", Text, "The client's name."),
            Key("client_secret", Text, "The client's secret."),
            Key("refresh_token", Text, "In place of the client credentials grant."),
            Key(
                "client_auth",
                Choice(&["basic", "body"]),
                "Where the secret goes (both are tried).",
            ),
            Key("scope", Some(&Text), "What to ask for."),
            Key("params", Named(&Text), "More fields for the request."),
        ]],
    ),
    (
        "jwt",
        &[&[
            Key("key", Text, "An RSA or P-256 key, or a service account's file."),
            Key("token_url", Text, "Where the JWT is exchanged."),
            Key("key_id", Text, "The key's name."),
            Key("claims", Named(&Any), "What is signed."),
            Key("lifetime", Duration, "Of the JWT (1h)."),
        ]],
    ),
    (
        "login",
        &[
            REQUEST,
            &[
                Key("headers", Named(&Any), "Of the login request."),
                Key("token", Text, "A jq expression that finds the token in the answer."),
                Key("header", Text, "Where the token goes (Authorization)."),
                Key("prefix", Text, "What comes before it."),
                Key("lifetime", Duration, "How long it lasts."),
            ],
        ],
    ),
]);

const SINK: Shape = Kinds(&[
    ("stdout", &[]),
    ("file", &[&[Key("path", Text, "The file that events are appended to.")]]),
    (
        "http",
        &[
            REQUEST,
            SENDER,
            CONNECTION,
            &[
                Key("batch", Count, "Up to this many events in one request."),
                Key("forward_headers", Some(&Text), "Patterns of polled headers to pass on."),
                Key("exclude_headers", Some(&Text), "Those not to."),
                Key("errors", Text, "A sink that also gets each dead letter."),
                Key("responses", Text, "A sink that gets each reply."),
            ],
        ],
    ),
    (
        "postgres",
        &[&[
            Key("url", Text, "Like postgres://user:password@host/database."),
            Key("table", Text, "A name, or schema.name. It is made if it is missing."),
            Key("tls", TLS, "Certificates."),
        ]],
    ),
    (
        "nats",
        &[&[
            Key("url", Text, "Like nats://host:4222, or tls://…"),
            Key("subject", Text, "One that a JetStream stream takes."),
            Key("credentials", Text, "A .creds file."),
            Key("tls", TLS, "Certificates."),
        ]],
    ),
]);
