//! Feeds a parser mutations of its samples: a fixed few thousand under `cargo test`, and under
//! `tests/fuzz/run` as many as libFuzzer finds time for, guided by coverage.

/// `target` panics on what is wrong.
#[cfg(not(fuzzing))]
pub fn fuzz(samples: &[&str], target: fn(&str)) {
    let mut dice = fastrand::Rng::with_seed(1);
    let pieces = Vec::from_iter(samples.concat().chars().chain("\0\n\"\\é😀".chars()));
    for round in 0..3000 {
        let mut text = Vec::from_iter(samples[round % samples.len()].chars());
        for _ in 0..dice.usize(..4) {
            let (at, from) = (dice.usize(..=text.len()), dice.usize(..pieces.len()));
            let (end, until) = (
                text.len().min(at + dice.usize(..3)),
                pieces.len().min(from + dice.usize(..5)),
            );
            text.splice(at..end, pieces[from..until].iter().copied());
        }
        let text = String::from_iter(text);
        assert!(
            std::panic::catch_unwind(|| target(&text)).is_ok(),
            "on {text:?}"
        );
    }
}

#[cfg(fuzzing)]
pub fn fuzz(samples: &[&str], target: fn(&str)) {
    use std::ffi::{CString, c_char, c_int};
    use std::sync::OnceLock;

    static TARGET: OnceLock<fn(&str)> = OnceLock::new();

    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(
            count: *mut c_int,
            arguments: *mut *const *const c_char,
            one: extern "C" fn(*const u8, usize) -> c_int,
        ) -> c_int;
    }

    // A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
    extern "C" fn one(bytes: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer passes this many bytes.
        let text = str::from_utf8(unsafe { std::slice::from_raw_parts(bytes, length) });
        text.map(TARGET.get().unwrap()).map_or(-1, |()| 0)
    }

    let options = std::env::var("FUZZ_OPTIONS").unwrap();
    let corpus = std::path::Path::new(options.split(' ').next().unwrap());
    for (number, sample) in samples.iter().enumerate() {
        std::fs::write(corpus.join(number.to_string()), sample).unwrap();
    }
    TARGET.set(target).unwrap();
    let words = Vec::from_iter(
        ["fuzz"]
            .into_iter()
            .chain(options.split(' '))
            .map(|word| CString::new(word).unwrap()),
    );
    let pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()));
    // SAFETY: both lists outlive the call, which ends the process.
    unsafe { LLVMFuzzerRunDriver(&mut (pointers.len() as c_int), &mut pointers.as_ptr(), one) };
}
