//! The Link header (RFC 8288).

/// Each relation with its first URL. URLs and quoted parameters may hold commas.
pub fn parse(header: &str) -> Vec<(String, String)> {
    let mut links: Vec<(String, String)> = Vec::new();
    let mut rest = header;
    while let Some((url, after)) = rest
        .split_once('<')
        .and_then(|(_, link)| link.split_once('>'))
    {
        let (mut parameters, after) = split_unquoted(after, ',');
        rest = after;
        while !parameters.is_empty() {
            let (parameter, others) = split_unquoted(parameters, ';');
            parameters = others;
            if let Some((name, relations)) = parameter.split_once('=')
                && name.trim().eq_ignore_ascii_case("rel")
            {
                for relation in relations
                    .trim()
                    .trim_matches(['"', '\''])
                    .to_lowercase()
                    .split_whitespace()
                {
                    if links.iter().all(|(known, _)| known != relation) {
                        links.push((relation.into(), url.trim().into()));
                    }
                }
                break;
            }
        }
    }
    links
}

fn split_unquoted(text: &str, separator: char) -> (&str, &str) {
    let (mut is_quoted, mut is_escaped) = (false, false);
    for (at, character) in text.char_indices() {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = is_quoted,
            '"' => is_quoted = !is_quoted,
            _ if character == separator && !is_quoted => return (&text[..at], &text[at + 1..]),
            _ => {}
        }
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
