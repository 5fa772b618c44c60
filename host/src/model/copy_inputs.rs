//! What a copy was made from. A reload takes the copy over as long as that stays the same.

use std::sync::Mutex;

use crate::base::file_stamp::FileStamp;

/// The inputs of one copy.
#[derive(Clone)]
pub struct CopyInputs {
    /// A hash of the entry, and of the config as it is written.
    pub digest: u64,
    /// The files that its values name, such as a secret or a certificate.
    pub files: Box<[FileStamp]>,
}

/// The inputs of a copy that may be running. They are replaced when other inputs turn out to give
/// the same copy, so that the next reload need not read those again.
#[derive(Default)]
pub struct CopyInputsCell(Mutex<Option<CopyInputs>>);

impl CopyInputsCell {
    pub fn get(&self) -> Option<CopyInputs> {
        self.0.lock().expect("no holder panics").clone()
    }

    pub fn set(&self, inputs: Option<CopyInputs>) {
        *self.0.lock().expect("no holder panics") = inputs;
    }
}

impl Clone for CopyInputsCell {
    fn clone(&self) -> Self {
        Self(self.get().into())
    }
}
