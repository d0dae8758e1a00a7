//! The items of a Responses body, and of the responses that it follows, as messages.

use riffle_chat::{Message, Part, Role, ToolCall};
use serde_json::{Value, json};

use super::output::response_of_item;
use super::store::{self, ResponseStore};
use super::tools::flat_name;
use crate::body::Fields;
use crate::dialect::content::{MediaPolicy, assistant_turn, openai_parts, tool_result};
use crate::error::{ApiError, Result};
use crate::model_handle::ModelHandle;

pub const INPUT: &str = "input";
const PREVIOUS: &str = "previous_response_id";

pub struct InputItems {
    pub messages: Vec<Message>,
    /// What a later response inherits, which leaves out the instructions.
    pub items: Vec<Value>,
}

pub fn read(model: &ModelHandle, fields: &mut Fields) -> Result<InputItems> {
    let instructions = fields.optional::<String>("instructions")?.filter(|text| !text.is_empty());
    let mut messages = Vec::from_iter(instructions.map(|text| Message::new(Role::System, text)));
    let (inherited, own) =
        (inherited(&model.server.responses, fields)?, own(&model.server.responses, fields)?);
    for (name, items) in [(PREVIOUS, &inherited), (INPUT, &own)] {
        for item in Fields::with(name, items.clone().into()).objects(name)? {
            read_item(model, item, &mut messages)?;
        }
    }
    let items = inherited.into_iter().chain(own).collect::<Vec<_>>();
    if items.is_empty() {
        return Err(fields.invalid(INPUT, "must not be empty"));
    }
    Ok(InputItems { messages, items })
}

fn inherited(store: &ResponseStore, fields: &mut Fields) -> Result<Vec<Value>> {
    let Some(id) = fields.optional::<String>(PREVIOUS)? else { return Ok(Vec::new()) };
    store.get(&id).ok_or_else(|| store::missing("previous_response_not_found", &id).at(PREVIOUS))?.items()
}

fn own(store: &ResponseStore, fields: &mut Fields) -> Result<Vec<Value>> {
    match fields.required(INPUT)? {
        Value::String(text) => Ok(vec![json!({ "role": "user", "content": text })]),
        Value::Array(items) => {
            items.into_iter().enumerate().map(|(i, item)| resolve(store, i, item)).collect()
        }
        _ => Err(fields.invalid(INPUT, "must be a string or an array of items")),
    }
}

/// Replaces a reference with the stored item that it names.
fn resolve(store: &ResponseStore, index: usize, item: Value) -> Result<Value> {
    let is_bare_id = item["type"].is_null() && item["role"].is_null() && item["id"].is_string();
    if item["type"] != "item_reference" && !is_bare_id {
        return Ok(item);
    }
    let id = item["id"].as_str().unwrap_or_default();
    let output =
        response_of_item(id).and_then(|id| store.get(&id)).map(|stored| stored.output()).transpose()?;
    let found = output.into_iter().flatten().find(|item| item["id"] == id);
    found.ok_or_else(|| store::missing("item_not_found", id).at(&format!("{INPUT}[{index}].id")))
}

/// An assistant's reasoning, text and calls are separate items, but one turn.
fn read_item(model: &ModelHandle, mut item: Fields, history: &mut Vec<Message>) -> Result<()> {
    match item.optional::<String>("type")?.as_deref().unwrap_or("message") {
        "message" => read_message(model, item, history)?,
        "reasoning" => {
            if let Some(text) = reasoning(model, &mut item)? {
                history.push(Message {
                    reasoning: Some(text),
                    ..Message::of_parts(Role::Assistant, Vec::new())
                });
            }
        }
        "function_call" => {
            let arguments = item.required("arguments")?;
            assistant_turn(history).calls.push(call(item, arguments)?);
        }
        "custom_tool_call" => {
            let arguments = json!({ "input": item.required::<String>("input")? }).to_string();
            assistant_turn(history).calls.push(call(item, arguments)?);
        }
        "function_call_output" | "custom_tool_call_output" => {
            let media = MediaPolicy::for_message(model, Role::Tool, history);
            let content = openai_parts(&mut item, "output", media)?;
            history.push(tool_result(item.optional("call_id")?, content));
        }
        // The traces of hosted tools, which the model is not offered.
        hosted if hosted.ends_with("_call") || hosted.ends_with("_output") || hosted.starts_with("mcp_") => {}
        other => {
            return Err(ApiError::unsupported(&item.path("type"), format!("{other:?} is not supported")));
        }
    }
    Ok(())
}

fn read_message(model: &ModelHandle, mut item: Fields, history: &mut Vec<Message>) -> Result<()> {
    let role = match item.required::<String>("role")?.as_str() {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        _ => return Err(item.invalid("role", "must be system, developer, user or assistant")),
    };
    let content: Vec<Part> =
        openai_parts(&mut item, "content", MediaPolicy::for_message(model, role, history))?;
    match role {
        Role::Assistant => assistant_turn(history).content.extend(content),
        _ => history.push(Message::of_parts(role, content)),
    }
    Ok(())
}

fn call(mut item: Fields, arguments: String) -> Result<ToolCall> {
    Ok(ToolCall { id: item.required("call_id")?, name: flat_name(&mut item)?, arguments })
}

/// Clients keep different parts of the item, so any one of them will do.
fn reasoning(model: &ModelHandle, item: &mut Fields) -> Result<Option<String>> {
    let mut joined = |name| -> Result<Option<String>> {
        let texts = item.list(name)?.into_iter().map(|mut part| part.required::<String>("text"));
        Ok(Some(texts.collect::<Result<Vec<_>>>()?.join("\n\n")).filter(|text| !text.is_empty()))
    };
    let (content, summary) = (joined("content")?, joined("summary")?);
    let encrypted: Option<String> = item.optional("encrypted_content")?;
    Ok(content.or_else(|| model.server.cipher().decrypt(&encrypted?)).or(summary))
}
