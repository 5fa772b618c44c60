//! The random text by which a server tells a new request from a replay of an old one.

/// Returns 120 random bits as 30 hexadecimal digits, which is the most that some servers take.
pub fn new_nonce() -> String {
    let mut bytes = [0; 15];
    getrandom::fill(&mut bytes).expect("the system has random numbers");
    hex::encode(bytes)
}
