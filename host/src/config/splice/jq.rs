//! Scans the start of a jq expression, to find the [`State`] in which that text ends.

/// The construct that a place in an expression is inside of.
#[derive(Clone, Copy)]
enum State {
    /// Anything outside strings and comments, including the inside of a string's `\(…)`.
    Code,
    /// The rest of a line after `#`.
    Comment,
    String,
    /// The place just after a backslash in a string.
    Escape,
}

/// Returns whether `source`, which may stop anywhere in an expression, stops inside a string.
pub fn ends_in_string(source: &str) -> bool {
    let mut state = State::Code;
    // For each open parenthesis, this holds the state that its `)` returns to.
    let mut outer_states = Vec::new();
    for character in source.chars() {
        state = match (state, character) {
            (State::Code, '"') => State::String,
            (State::Code, '#') => State::Comment,
            (State::Code, '(') => {
                outer_states.push(State::Code);
                State::Code
            }
            (State::Code, ')') => outer_states.pop().unwrap_or(State::Code),
            (State::Comment, '\n') => State::Code,
            (State::String, '"') => State::Code,
            (State::String, '\\') => State::Escape,
            (State::Escape, '(') => {
                outer_states.push(State::String);
                State::Code
            }
            (State::Escape, _) => State::String,
            _ => state,
        };
    }
    matches!(state, State::String | State::Escape)
}
