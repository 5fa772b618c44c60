use crate::sandbox::Interface;

/// The hooks as the config names them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hook {
    RetryWhen,
    ResetWhen,
    FailWhen,
    Until,
    Split,
    Key,
    Watermark,
    ResponseWatermark,
    CountRows,
    NextUrl,
    NextCursor,
}

impl Hook {
    pub const ALL: [Self; 11] = [
        Self::RetryWhen,
        Self::ResetWhen,
        Self::FailWhen,
        Self::Until,
        Self::Split,
        Self::Key,
        Self::Watermark,
        Self::ResponseWatermark,
        Self::CountRows,
        Self::NextUrl,
        Self::NextCursor,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::RetryWhen => "retry_when",
            Self::ResetWhen => "reset_when",
            Self::FailWhen => "fail_when",
            Self::Until => "until",
            Self::Split => "split",
            Self::Key => "key",
            Self::Watermark => "watermark",
            Self::ResponseWatermark => "response_watermark",
            Self::CountRows => "count_rows",
            Self::NextUrl => "next_url",
            Self::NextCursor => "next_cursor",
        }
    }

    pub fn interface(self) -> Interface {
        match self {
            Self::RetryWhen | Self::ResetWhen | Self::FailWhen => Interface::ResponseCheck,
            Self::Until => Interface::TerminalCondition,
            Self::Split => Interface::Split,
            Self::Key => Interface::IdempotencyKey,
            Self::Watermark => Interface::Watermark,
            Self::ResponseWatermark => Interface::ResponseWatermark,
            Self::CountRows => Interface::RowCount,
            Self::NextUrl | Self::NextCursor => Interface::Paging,
        }
    }

    /// The other way to do the same job. A source has at most one of the two.
    pub fn alternative(self) -> Option<Self> {
        match self {
            Self::Watermark => Some(Self::ResponseWatermark),
            Self::ResponseWatermark => Some(Self::Watermark),
            Self::NextUrl => Some(Self::NextCursor),
            Self::NextCursor => Some(Self::NextUrl),
            _ => None,
        }
    }
}
