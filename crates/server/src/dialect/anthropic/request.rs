//! A Messages body, as a conversation.

use riffle_chat::{Effort, ToolChoice};
use serde_json::json;

use super::history::{self, MESSAGES};
use crate::body::Fields;
use crate::dialect::chat_request::{self, ChatRequest};
use crate::error::Result;
use crate::model_handle::ModelHandle;

/// Anthropic's own floor.
const LEAST_BUDGET: usize = 1024;

pub struct MessagesRequest {
    pub request: ChatRequest,
    pub hides_thinking: bool,
}

pub fn read(model: &ModelHandle, fields: &mut Fields) -> Result<MessagesRequest> {
    fields.refuse("mcp_servers", &[json!([])])?;
    let messages = history::read(model, fields)?;
    let mut request = ChatRequest::read(fields, MESSAGES, messages)?;
    read_tools(fields, &mut request)?;
    read_choice(fields, &mut request)?;

    let mut output = fields.object("output_config")?;
    // `output_format` was the field's name in beta.
    read_format(&mut output, "format", &mut request)?;
    read_format(fields, "output_format", &mut request)?;
    let effort = chat_request::effort(&mut output, "effort")?.unwrap_or(Effort::High);
    request.fallback_effort = Some(Effort::None);
    let hides_thinking = match fields.peek("thinking") {
        Some(_) => read_thinking(fields.object("thinking")?, effort, &mut request)?,
        None => false,
    };
    Ok(MessagesRequest { request, hides_thinking })
}

/// Returns whether the thinking is to be hidden.
fn read_thinking(mut thinking: Fields, effort: Effort, request: &mut ChatRequest) -> Result<bool> {
    match thinking.required::<String>("type")?.as_str() {
        "disabled" => {
            request.conversation.effort = Some(Effort::None);
            return Ok(false);
        }
        "adaptive" => {}
        "enabled" => match thinking.required("budget_tokens")? {
            budget @ LEAST_BUDGET.. => request.conversation.thinking_budget = Some(budget),
            _ => return Err(thinking.invalid("budget_tokens", format!("must be at least {LEAST_BUDGET}"))),
        },
        _ => return Err(thinking.invalid("type", "must be enabled, adaptive or disabled")),
    }
    request.conversation.effort = Some(effort);
    Ok(thinking.optional::<String>("display")?.as_deref() == Some("omitted"))
}

fn read_tools(fields: &mut Fields, request: &mut ChatRequest) -> Result<()> {
    let mut expects_hosted_search = false;
    for mut fields in fields.list("tools")? {
        match fields.optional::<String>("type")?.as_deref() {
            Some("custom") | None => {
                let mut tool = chat_request::function(&mut fields, "input_schema")?;
                tool.deferred = fields.flag("defer_loading")?;
                request.add_tool(tool, &fields, "input_schema")?;
            }
            Some(hosted) => expects_hosted_search |= hosted.starts_with("tool_search_tool"),
        }
    }
    // riffle has no hosted tool search, so nothing would ever reveal the deferred tools.
    if expects_hosted_search {
        request.conversation.tools.iter_mut().for_each(|tool| tool.deferred = false);
    }
    Ok(())
}

fn read_choice(fields: &mut Fields, request: &mut ChatRequest) -> Result<()> {
    if fields.peek("tool_choice").is_none() {
        return Ok(());
    }
    let mut choice = fields.object("tool_choice")?;
    request.conversation.parallel_calls = !choice.flag("disable_parallel_tool_use")?;
    request.conversation.tool_choice = match choice.required::<String>("type")?.as_str() {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(choice.required("name")?),
        _ => return Err(choice.invalid("type", "must be auto, none, any or tool")),
    };
    Ok(())
}

fn read_format(fields: &mut Fields, name: &str, request: &mut ChatRequest) -> Result<()> {
    if fields.peek(name).is_none() {
        return Ok(());
    }
    let mut format = fields.object(name)?;
    match format.required::<String>("type")?.as_str() {
        "json_schema" => request.require_schema(&mut format, "schema"),
        _ => Err(format.invalid("type", "must be json_schema")),
    }
}
