//! The bytes of an image or a document, wherever a dialect puts them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use riffle_chat::{Attachment, File};
use serde_json::Value;

use crate::body::Fields;
use crate::error::{ApiError, Result};

const NEVER_FETCHED: &str = "the server never fetches a URL: send the file itself, in base64";
const NOT_STORED: &str = "the server stores no files: send the file itself, in base64";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Image,
    Document,
}

pub type Reader = fn(Fields) -> Result<Attachment>;

/// What a part of this type holds, and how to read it. `None` if it is neither an image nor a document.
pub fn reader(kind: &str) -> Option<(FileKind, Reader)> {
    Some(match kind {
        "image_url" | "input_image" => (FileKind::Image, openai_image),
        "file" => (FileKind::Document, |mut part| openai_file(part.object("file")?)),
        "input_file" => (FileKind::Document, openai_file),
        "image" => (FileKind::Image, anthropic_source),
        "document" => (FileKind::Document, anthropic_source),
        _ => return None,
    })
}

/// `image_url` may be a string or an object, in both of OpenAI's dialects.
fn openai_image(mut part: Fields) -> Result<Attachment> {
    refuse(&part, "file_id", NOT_STORED)?;
    match part.peek("image_url") {
        Some(Value::Object(_)) => decode(part.object("image_url")?, "url"),
        _ => decode(part, "image_url"),
    }
}

fn openai_file(file: Fields) -> Result<Attachment> {
    if file.peek("file_data").is_none() {
        refuse(&file, "file_id", NOT_STORED)?;
        refuse(&file, "file_url", NEVER_FETCHED)?;
    }
    decode(file, "file_data")
}

fn anthropic_source(mut block: Fields) -> Result<Attachment> {
    let mut source = block.object("source")?;
    match source.required::<String>("type")?.as_str() {
        "base64" => decode(source, "data"),
        "url" => Err(ApiError::unsupported(&source.path("url"), NEVER_FETCHED)),
        "file" => Err(ApiError::unsupported(&source.path("file_id"), NOT_STORED)),
        _ => Err(source.invalid("type", "must be base64")),
    }
}

fn refuse(fields: &Fields, name: &str, problem: &str) -> Result<()> {
    fields.peek(name).map_or(Ok(()), |_| Err(ApiError::unsupported(&fields.path(name), problem)))
}

/// Takes base64, bare or in a `data:` URL, whose media type is ignored.
fn decode(mut fields: Fields, name: &str) -> Result<Attachment> {
    let (text, field) = (fields.required::<String>(name)?, fields.path(name));
    let encoded = match text.split_once(':') {
        None => &text,
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("data") => match rest.split_once(',') {
            Some((kind, data)) if kind.ends_with(";base64") => data,
            _ => {
                return Err(ApiError::invalid(&field, "a data URL must have the form data:TYPE;base64,DATA"));
            }
        },
        Some(_) => return Err(ApiError::unsupported(&field, NEVER_FETCHED)),
    };
    // The `base64` command breaks its lines.
    let bytes =
        BASE64.decode(encoded).or_else(|_| BASE64.decode(String::from_iter(encoded.split_whitespace())));
    let bytes = bytes.map_err(|error| ApiError::invalid(&field, format!("is not base64: {error}")))?;
    Ok(Attachment { file: File::new(bytes), field })
}
