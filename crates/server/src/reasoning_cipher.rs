//! Encrypts reasoning that a client must send back in later turns but not read.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chacha20poly1305::aead::{Aead, Generate, Key, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

type CipherKey = Key<XChaCha20Poly1305>;

#[derive(Clone)]
pub struct ReasoningCipher(XChaCha20Poly1305);

impl ReasoningCipher {
    /// Reads the key from `file`, creating it if needed. Without a file, the key lasts as long as the
    /// process.
    pub fn new(file: Option<&Path>) -> Self {
        let kept = file.and_then(|file| {
            let warn = |error: &io::Error| {
                tracing::warn!("{}: {error}; hidden thinking will not outlast a restart", file.display())
            };
            load_or_create_key(file).inspect_err(warn).ok()
        });
        Self(XChaCha20Poly1305::new(&kept.unwrap_or_else(CipherKey::generate)))
    }

    pub fn encrypt(&self, text: &str) -> String {
        let nonce = XNonce::generate();
        let encrypted =
            self.0.encrypt(&nonce, text.as_bytes()).expect("a reply is far below the cipher's limit");
        BASE64_STANDARD.encode([&nonce[..], &encrypted].concat())
    }

    /// `None` for text that another server or another key encrypted.
    pub fn decrypt(&self, encrypted: &str) -> Option<String> {
        let bytes = BASE64_STANDARD.decode(encrypted).ok()?;
        let (nonce, encrypted) = bytes.split_at_checked(size_of::<XNonce>())?;
        String::from_utf8(self.0.decrypt(nonce.try_into().ok()?, encrypted).ok()?).ok()
    }
}

fn load_or_create_key(file: &Path) -> io::Result<CipherKey> {
    file.parent().map(fs::create_dir_all).transpose()?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut handle = options.read(true).append(true).create(true).open(file)?;
    // Servers that start together must settle on one key.
    handle.lock()?;
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut handle, &mut bytes)?;
    if bytes.is_empty() {
        bytes = CipherKey::generate().to_vec();
        handle.write_all(&bytes)?;
    }
    bytes[..].try_into().map_err(|_| io::Error::other("it does not hold a key"))
}
