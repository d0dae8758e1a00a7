//! One model's settings, under oMLX's names. No setting is a path, since a client can change them.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::body::Fields;
use crate::defaults::{MAX_TOKENS, ModelDefaults, PARAMETERS, TOP_K};
use crate::error::{ApiError, Result};
use crate::external::ExternalEngine;
use crate::model_handle::ModelHandle;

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
    /// The name of an [`ExternalEngine`].
    external_engine: Option<String>,
    #[serde(flatten)]
    defaults: ModelDefaults,
}

impl ModelSettings {
    /// Skips settings that this version cannot use, which another version may have written.
    pub(super) fn from_stored(id: &str, stored: &Value) -> Self {
        let mut settings = Self::default();
        for (key, value) in stored.as_object().into_iter().flatten() {
            if let Err(error) = settings.set(key, value) {
                tracing::warn!("ignoring a setting of {id}: {}", error.message);
            }
        }
        settings
    }

    /// `null` clears the setting.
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
            "external_engine" => {
                self.external_engine = text(|name| name.parse::<ExternalEngine>().map(drop))?
            }
            "is_pinned" => self.is_pinned = field.flag(key)?,
            "is_default" => self.is_default = field.flag(key)?,
            "ttl_seconds" => self.ttl_seconds = field.optional(key)?,
            "max_context_window" => self.max_context_window = field.within(key, 2..=LONGEST_CONTEXT)?,
            "max_tokens" => defaults.sampling.set(&MAX_TOKENS, field.within(key, 1..=LONGEST_CONTEXT)?),
            "top_k" => defaults.sampling.set(&TOP_K, field.within(key, 0..=i32::MAX as usize)?),
            "chat_template_kwargs" => {
                defaults.chat_template_kwargs = field.optional(key)?.unwrap_or_default()
            }
            _ => match PARAMETERS.iter().find(|parameter| parameter.name == key) {
                Some(parameter) => {
                    defaults.sampling.set(parameter, field.within(key, parameter.range.clone())?)
                }
                None => return Err(ApiError::unsupported(key, "is not a setting of a model")),
            },
        }
        Ok(())
    }

    pub fn external_engine(&self) -> Option<ExternalEngine> {
        self.external_engine.as_ref()?.parse().ok()
    }

    pub(super) fn ttl(&self) -> Option<Duration> {
        self.ttl_seconds.filter(|&seconds| seconds > 0).map(Duration::from_secs)
    }

    /// Whether a model that was loaded with `old` must be loaded again for these settings to take effect.
    pub(super) fn needs_reload_from(&self, old: &Self) -> bool {
        (self.max_context_window, &self.draft, &self.external_engine)
            != (old.max_context_window, &old.draft, &old.external_engine)
    }

    pub(super) fn apply(self, model: &ModelHandle) {
        model.configure(self.model_alias, self.defaults);
    }
}

fn check_alias(alias: &str) -> std::result::Result<(), String> {
    let is_valid =
        !alias.trim().is_empty() && alias.len() <= LONGEST_ALIAS && !alias.contains(char::is_control);
    if is_valid { Ok(()) } else { Err(format!("must be one line of 1 to {LONGEST_ALIAS} bytes, or null")) }
}

fn check_draft(draft: &str) -> std::result::Result<(), String> {
    if DRAFTS.contains(&draft) { Ok(()) } else { Err(format!("must be one of {}", DRAFTS.join(", "))) }
}
