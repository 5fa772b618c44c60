//! Scans the start of a Jinja template, to find the [`State`] in which that text ends.

/// The length of each delimiter: `{{`, `}}`, `{%`, `%}`, `{#` and `#}`.
const DELIMITER_LENGTH: usize = 2;

/// The construct that a place in a template is inside of.
#[derive(Clone, Copy)]
pub enum State {
    /// Plain text, which the template prints.
    Output,
    /// `{# … #}`
    Comment,
    /// `{{ … }}` or `{% … %}`, outside any string.
    Tag,
    /// A string inside a tag.
    String { quote: char },
    /// The text between `{% raw %}` and `{% endraw %}`.
    Raw,
}

/// What is known about the end of the scanned text.
pub struct Position {
    pub state: State,
    /// Whether the output so far has a `?`, so that a URL has reached its query.
    pub is_in_query: bool,
}

/// Returns the position at the end of `source`, which may stop anywhere in a template.
pub fn scan(source: &str) -> Position {
    let mut scanner = Scanner {
        rest: source,
        from_tag: "",
        open_braces: 0,
        is_in_query: false,
    };
    let mut state = State::Output;
    while let Some(next) = scanner.leave(state) {
        state = next;
    }
    Position {
        state,
        is_in_query: scanner.is_in_query,
    }
}

struct Scanner<'a> {
    /// The text that is not scanned yet.
    rest: &'a str,
    /// The text from the opening delimiter of the latest tag or comment on.
    from_tag: &'a str,
    /// How many map literals are open in that tag. Their `}` does not end it.
    open_braces: usize,
    is_in_query: bool,
}

impl Scanner<'_> {
    /// Scans to the end of `state` and returns the next state, or `None` if the text ends first.
    fn leave(&mut self, state: State) -> Option<State> {
        match state {
            State::Output => self.leave_output(),
            State::Comment => self.leave_comment(),
            State::Tag => self.leave_tag(),
            State::String { quote } => self.leave_string(quote),
            State::Raw => self.leave_raw(),
        }
    }

    fn leave_output(&mut self) -> Option<State> {
        let tag_start = ["{{", "{%", "{#"]
            .iter()
            .filter_map(|delimiter| self.rest.find(delimiter))
            .min();
        let output = &self.rest[..tag_start.unwrap_or(self.rest.len())];
        self.is_in_query |= output.contains('?');

        self.from_tag = &self.rest[tag_start?..];
        self.rest = &self.from_tag[DELIMITER_LENGTH..];
        self.open_braces = 0;
        if self.from_tag.starts_with("{#") {
            Some(State::Comment)
        } else {
            Some(State::Tag)
        }
    }

    fn leave_comment(&mut self) -> Option<State> {
        let (_comment, after) = self.rest.split_once("#}")?;
        self.rest = after;
        Some(State::Output)
    }

    fn leave_tag(&mut self) -> Option<State> {
        loop {
            match self.next_char()? {
                quote @ ('"' | '\'') => return Some(State::String { quote }),
                '{' => self.open_braces += 1,
                '}' if self.open_braces > 0 => self.open_braces -= 1,
                '}' | '%' if self.rest.starts_with('}') => {
                    self.next_char();
                    return Some(self.state_after_tag());
                }
                _ => {}
            }
        }
    }

    /// Returns the state that follows the tag which has just been closed.
    fn state_after_tag(&self) -> State {
        let tag_length = self.from_tag.len() - self.rest.len();
        let content = &self.from_tag[DELIMITER_LENGTH..tag_length - DELIMITER_LENGTH];
        if self.from_tag.starts_with("{%") && content.trim_matches([' ', '-', '+']) == "raw" {
            State::Raw
        } else {
            State::Output
        }
    }

    fn leave_string(&mut self, quote: char) -> Option<State> {
        loop {
            let character = self.next_char()?;
            if character == quote {
                return Some(State::Tag);
            }
            if character == '\\' {
                // The escaped character cannot end the string.
                self.next_char();
            }
        }
    }

    fn leave_raw(&mut self) -> Option<State> {
        let (output, after) = self.rest.split_once("endraw")?;
        self.is_in_query |= output.contains('?');
        self.rest = after;
        Some(State::Output)
    }

    fn next_char(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }
}
