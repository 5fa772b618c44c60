//! Parses the `Link` header (RFC 8288).

/// Returns each relation with its first URL. URLs and quoted parameters may hold commas.
pub(super) fn parse(header: &str) -> Vec<(String, String)> {
    let mut links: Vec<(String, String)> = Vec::new();
    let mut rest = header;
    while let Some((url, after_url)) = next_url(rest) {
        let (parameters, other_links) = split_unquoted(after_url, ',');
        rest = other_links;
        let relations = rel_parameter(parameters).unwrap_or_default().to_lowercase();
        for relation in relations.split_whitespace() {
            if links.iter().all(|(known, _)| known != relation) {
                links.push((relation.into(), url.trim().into()));
            }
        }
    }
    links
}

/// Returns the first URL in angle brackets, and the text after it.
fn next_url(text: &str) -> Option<(&str, &str)> {
    let (_, link) = text.split_once('<')?;
    link.split_once('>')
}

/// Returns the value of the first `rel` among one link's parameters, without its quotes.
fn rel_parameter(mut parameters: &str) -> Option<&str> {
    while !parameters.is_empty() {
        let (parameter, others) = split_unquoted(parameters, ';');
        if let Some((name, value)) = parameter.split_once('=')
            && name.trim().eq_ignore_ascii_case("rel")
        {
            return Some(value.trim().trim_matches(['"', '\'']));
        }
        parameters = others;
    }
    None
}

/// Where a character stands in relation to a quoted string.
#[derive(Clone, Copy)]
enum Quoting {
    Outside,
    Inside,
    /// It is inside, and follows a backslash.
    Escaped,
}

/// Splits the text at the first `separator` outside quotes. Without one, the second part is empty.
fn split_unquoted(text: &str, separator: char) -> (&str, &str) {
    let mut quoting = Quoting::Outside;
    for (index, character) in text.char_indices() {
        quoting = match (quoting, character) {
            (Quoting::Outside, _) if character == separator => {
                return (&text[..index], &text[index + 1..]);
            }
            (Quoting::Outside, '"') | (Quoting::Escaped, _) => Quoting::Inside,
            (Quoting::Inside, '"') => Quoting::Outside,
            (Quoting::Inside, '\\') => Quoting::Escaped,
            (unchanged, _) => unchanged,
        };
    }
    (text, "")
}

#[test]
fn commas_quotes_and_several_relations() {
    let header =
        r#"</a?f=1,2>; title="x\", <y>; rel=no"; REL="Next last", </b>;rel=prev,</c>; rel=next"#;
    let expected = [("next", "/a?f=1,2"), ("last", "/a?f=1,2"), ("prev", "/b")];
    assert_eq!(
        parse(header),
        expected.map(|(rel, url)| (rel.to_owned(), url.to_owned()))
    );
}
