//! The [`ExitCode`] for each way in which a command can end.

use std::process::ExitCode;

use super::authoring::BuildFailed;

/// The status for wrong usage or config, or for state that cannot be used.
const CANNOT_START: u8 = 2;
/// The status for a wait that has run out of time, as `timeout` has it.
pub(super) const OUT_OF_TIME: u8 = 124;
/// A shell reports a process that a signal has ended as this plus the signal's number.
const SIGNAL_BASE: u8 = 128;

/// Returns the status of a command that ran to its end.
pub(super) fn for_success(is_success: bool) -> ExitCode {
    if is_success {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Returns the status of a command that ended with an error.
pub(super) fn for_error(error: &anyhow::Error) -> ExitCode {
    if error.is::<BuildFailed>() {
        ExitCode::FAILURE
    } else {
        ExitCode::from(CANNOT_START)
    }
}

/// Returns the status of a command that a signal has cut short.
pub(super) fn for_signal(signal: i32) -> ExitCode {
    ExitCode::from(SIGNAL_BASE + signal as u8)
}
