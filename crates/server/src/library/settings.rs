//! One model's settings, under oMLX's names. None is a path.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::Loaded;
use crate::body::Fields;
use crate::error::{ApiError, Result};
use crate::external::Kind;
use crate::hosted::Defaults;

const DRAFTS: [&str; 5] = ["auto", "off", "ngram", "mtp", "dflash"];
const LONGEST_CONTEXT: usize = 1 << 20;
const LONGEST_ALIAS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModelSettings {
    pub model_alias: Option<String>,
    pub is_pinned: bool,
    pub is_default: bool,
    pub ttl_seconds: Option<u64>,
    pub max_context_window: Option<usize>,
    /// A value of `--draft`.
    pub draft: Option<String>,
    /// The name of a [`Kind`].
    external_engine: Option<String>,
    #[serde(flatten)]
    defaults: Defaults,
}

impl ModelSettings {
    /// Leaves out what this version cannot use, which another may have written.
    pub(super) fn from_stored(id: &str, stored: &Value) -> Self {
        let mut settings = Self::default();
        for (key, value) in stored.as_object().into_iter().flatten() {
            if let Err(error) = settings.set(key, value) {
                tracing::warn!("ignoring a setting of {id}: {}", error.message);
            }
        }
        settings
    }

    /// `null` clears it.
    pub(super) fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        let (mut field, defaults) = (Fields::with(key, value.clone()), &mut self.defaults);
        let mut text = |check: fn(&str) -> std::result::Result<(), String>| -> Result<Option<String>> {
            let text: Option<String> = field.optional(key)?;
            text.as_deref().map_or(Ok(()), check).map_err(|problem| ApiError::invalid(key, problem))?;
            Ok(text)
        };
        match key {
            "model_alias" => self.model_alias = text(check_alias)?,
            "draft" => self.draft = text(check_draft)?,
            "external_engine" => self.external_engine = text(|name| name.parse::<Kind>().map(drop))?,
            "is_pinned" => self.is_pinned = field.flag(key)?,
            "is_default" => self.is_default = field.flag(key)?,
            "ttl_seconds" => self.ttl_seconds = field.optional(key)?,
            "max_context_window" => self.max_context_window = field.within(key, 2..=LONGEST_CONTEXT)?,
            "max_tokens" => defaults.max_tokens = field.within(key, 1..=LONGEST_CONTEXT)?,
            "temperature" => defaults.temperature = field.within(key, 0.0..=2.0)?,
            "top_p" => defaults.top_p = field.within(key, 0.0..=1.0)?,
            "top_k" => defaults.top_k = field.within(key, 0..=i32::MAX as usize)?,
            "min_p" => defaults.min_p = field.within(key, 0.0..=1.0)?,
            "presence_penalty" => defaults.presence_penalty = field.within(key, -2.0..=2.0)?,
            "frequency_penalty" => defaults.frequency_penalty = field.within(key, -2.0..=2.0)?,
            "repetition_penalty" => defaults.repetition_penalty = field.within(key, 0.01..=100.0)?,
            "chat_template_kwargs" => {
                defaults.chat_template_kwargs = field.optional(key)?.unwrap_or_default()
            }
            _ => return Err(ApiError::unsupported(key, "is not a setting of a model")),
        }
        Ok(())
    }

    pub fn external_engine(&self) -> Option<Kind> {
        self.external_engine.as_ref()?.parse().ok()
    }

    pub(super) fn ttl(&self) -> Option<Duration> {
        self.ttl_seconds.filter(|&seconds| seconds > 0).map(Duration::from_secs)
    }

    /// Whether a model that was loaded with these can go on under `other`.
    pub(super) fn loads_like(&self, other: &Self) -> bool {
        (self.max_context_window, &self.draft, &self.external_engine)
            == (other.max_context_window, &other.draft, &other.external_engine)
    }

    pub(super) fn apply(self, id: &str, Loaded { hosted, aliases, .. }: &Loaded) {
        hosted.set_names(id.to_owned(), aliases.iter().cloned().chain(self.model_alias).collect());
        hosted.set_defaults(self.defaults);
    }
}

fn check_alias(alias: &str) -> std::result::Result<(), String> {
    let is_sound =
        !alias.trim().is_empty() && alias.len() <= LONGEST_ALIAS && !alias.contains(char::is_control);
    if is_sound { Ok(()) } else { Err(format!("must be one line of 1 to {LONGEST_ALIAS} bytes, or null")) }
}

fn check_draft(draft: &str) -> std::result::Result<(), String> {
    if DRAFTS.contains(&draft) { Ok(()) } else { Err(format!("must be one of {}", DRAFTS.join(", "))) }
}
