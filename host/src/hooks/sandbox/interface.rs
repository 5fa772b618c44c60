//! An [`Interface`] is one part of the WIT package `poller:logic` that a module can export.

/// The interfaces of `poller:logic` that a module can export.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Interface {
    SettingsCheck,
    ResponseCheck,
    TerminalCondition,
    Split,
    IdempotencyKey,
    Watermark,
    Comparison,
    DeletionCheck,
    ResponseWatermark,
    RowCount,
    Paging,
    /// The path of a list that the hooks can read in slices.
    RecordList,
    /// The keys and watermarks of the items that the instance still has from its own `split`.
    OwnItems,
    /// The same together with `split`, each as one array.
    ItemArrays,
}

impl Interface {
    pub(super) const ALL: [Self; 14] = [
        Self::SettingsCheck,
        Self::ResponseCheck,
        Self::TerminalCondition,
        Self::Split,
        Self::IdempotencyKey,
        Self::Watermark,
        Self::Comparison,
        Self::DeletionCheck,
        Self::ResponseWatermark,
        Self::RowCount,
        Self::Paging,
        Self::RecordList,
        Self::OwnItems,
        Self::ItemArrays,
    ];

    /// Returns the interface's name in the WIT file.
    pub fn wit_name(self) -> &'static str {
        match self {
            Self::SettingsCheck => "settings-check",
            Self::ResponseCheck => "response-check",
            Self::TerminalCondition => "terminal-condition",
            Self::Split => "split",
            Self::IdempotencyKey => "idempotency-key",
            Self::Watermark => "watermark",
            Self::Comparison => "comparison",
            Self::DeletionCheck => "deletion-check",
            Self::ResponseWatermark => "response-watermark",
            Self::RowCount => "row-count",
            Self::Paging => "paging",
            Self::RecordList => "record-list",
            Self::OwnItems => "own-items",
            Self::ItemArrays => "item-arrays",
        }
    }

    /// Returns the name that the manual and messages use for the interface's hook.
    pub fn hook_name(self) -> &'static str {
        match self {
            Self::SettingsCheck => "check_settings",
            Self::ResponseCheck => "check_response",
            Self::TerminalCondition => "until",
            Self::Split | Self::OwnItems | Self::ItemArrays => "split",
            Self::IdempotencyKey => "key",
            Self::Watermark => "watermark",
            Self::Comparison => "compare",
            Self::DeletionCheck => "deleted_when",
            Self::ResponseWatermark => "response_watermark",
            Self::RowCount => "count_rows",
            Self::RecordList => "list_path",
            Self::Paging => "paging",
        }
    }

    /// Returns whether a source can use the interface as a hook. The others only support hooks.
    pub fn is_hook(self) -> bool {
        !matches!(
            self,
            Self::SettingsCheck | Self::RecordList | Self::OwnItems | Self::ItemArrays
        )
    }
}
