//! Recognises the start of a call, and reads its body in whichever form it takes.

use serde_json::Value;

use super::arguments::Arguments;
use super::cursor::{Alternatives, Cursor, Match, Miss, Step, require};
use super::gemma::Gemma;
use super::json::{self, Extent, Json};
use super::xml::{self, Xml};
use crate::{CallSyntax, Markup};

pub struct Header {
    pub name: String,
    pub body: Body,
}

pub enum Body {
    Xml(Xml),
    Json(Json),
    /// With the JSON that has been respelled but not yet read.
    Gemma(Gemma, Json, String),
    /// The arguments came before the name, or as a string: this is their JSON, after the brace.
    Whole(String),
}

impl Header {
    /// A model that knows one of Qwen's two forms sometimes writes the other, so both are read.
    pub fn read<'a>(at: Cursor<'a>, markup: &Markup, starts_line: bool) -> Match<(Self, Cursor<'a>)> {
        let Some(inside) = at.tag(markup.call_syntax.tags().open).optional()? else {
            require(starts_line && markup.call_syntax == CallSyntax::Xml)?;
            at.tag("<function=")?;
            let (header, after) = Self::xml(at)?;
            return require(markup.tool(&header.name).is_some()).map(|()| (header, after));
        };
        if markup.call_syntax == CallSyntax::Gemma {
            let (name, after) = inside.tags(&["call:"])?.name('{')?;
            let body = Body::Gemma(Gemma::default(), Json::default(), String::new());
            return Ok((Self { name: name.trim().into(), body }, after));
        }
        Self::xml(inside).or_try(|| Self::json(inside)).or_try(|| Self::unusual_json(inside))
    }

    fn xml(at: Cursor<'_>) -> Match<(Self, Cursor<'_>)> {
        let (name, after) = at.tags(&["<function="])?.name('>')?;
        // Prose that mentions the tags goes on in words.
        after.tags(&["<parameter="]).or_try(|| after.tags(&["</"]))?;
        Ok((Self { name: xml::bare(name).into(), body: Body::Xml(Xml::default()) }, after))
    }

    fn json(at: Cursor<'_>) -> Match<(Self, Cursor<'_>)> {
        let (name, after) = json::string(at.tags(&["{", "\"name\"", ":"])?)?;
        let after = after.tags(&[",", "\"arguments\"", ":", "{"])?;
        Ok((Self { name, body: Body::Json(Json::default()) }, after))
    }

    fn unusual_json(at: Cursor<'_>) -> Match<(Self, Cursor<'_>)> {
        at.tags(&["{", "\""])?;
        let after = Extent::default().find(at)?;
        let call: Value = serde_json::from_str(at.until(after)).map_err(|_| Miss::No)?;
        let name = call["name"].as_str().ok_or(Miss::No)?.into();
        let arguments = match call.get("arguments").or(call.get("parameters")) {
            Some(Value::String(encoded)) => serde_json::from_str(encoded).map_err(|_| Miss::No)?,
            Some(Value::Null) | None => Value::Object(Default::default()),
            Some(arguments) => arguments.clone(),
        };
        require(arguments.is_object())?;
        Ok((Self { name, body: Body::Whole(arguments.to_string().split_off(1)) }, after))
    }
}

impl Body {
    /// `Miss::No` means that the call is beyond repair.
    pub fn step<'a>(&mut self, at: Cursor<'a>, arguments: &mut Arguments) -> Match<(Step, Cursor<'a>)> {
        match self {
            Self::Xml(xml) => xml.step(at, arguments),
            Self::Json(json) => json.step(at, arguments),
            Self::Gemma(gemma, json, unread) => {
                let (respelled, after) = gemma.respell(at)?;
                *unread += &respelled;
                Ok((drain(json, unread, arguments)?, after))
            }
            Self::Whole(text) => {
                require(drain(&mut Json::default(), text, arguments)? == Step::End)?;
                Ok((Step::End, at))
            }
        }
    }
}

fn drain(json: &mut Json, text: &mut String, arguments: &mut Arguments) -> Match<Step> {
    let mut at = Cursor { rest: text, is_final: false };
    loop {
        match json.step(at, arguments) {
            Ok((Step::More, after)) => at = after,
            Ok((Step::End, _)) => return Ok(Step::End),
            Err(Miss::No) => return Err(Miss::No),
            Err(Miss::NotYet) => break,
        }
    }
    text.drain(..text.len() - at.rest.len());
    Ok(Step::More)
}
