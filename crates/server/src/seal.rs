//! Encrypts reasoning that a client is to carry for us without reading it.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chacha20poly1305::aead::{Aead, Generate, Key, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

type SealKey = Key<XChaCha20Poly1305>;

#[derive(Clone)]
pub struct Seal(XChaCha20Poly1305);

impl Seal {
    /// Takes the key in `file`, which it makes if need be. Without one, the key ends with the process.
    pub fn new(file: Option<&Path>) -> Self {
        let kept = file.and_then(|file| {
            let warn = |error: &io::Error| {
                tracing::warn!("{}: {error}; hidden thinking will not outlast a restart", file.display())
            };
            keep_key(file).inspect_err(warn).ok()
        });
        Self(XChaCha20Poly1305::new(&kept.unwrap_or_else(SealKey::generate)))
    }

    pub fn close(&self, text: &str) -> String {
        let nonce = XNonce::generate();
        let sealed =
            self.0.encrypt(&nonce, text.as_bytes()).expect("a reply is far below the cipher's limit");
        BASE64_STANDARD.encode([&nonce[..], &sealed].concat())
    }

    /// `None` for what another server or another key made.
    pub fn open(&self, sealed: &str) -> Option<String> {
        let bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, sealed) = bytes.split_at_checked(size_of::<XNonce>())?;
        String::from_utf8(self.0.decrypt(nonce.try_into().ok()?, sealed).ok()?).ok()
    }
}

fn keep_key(file: &Path) -> io::Result<SealKey> {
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
        bytes = SealKey::generate().to_vec();
        handle.write_all(&bytes)?;
    }
    bytes[..].try_into().map_err(|_| io::Error::other("it does not hold a key"))
}
