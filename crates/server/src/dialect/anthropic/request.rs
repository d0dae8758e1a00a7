//! A Messages body, as a conversation.

use riffle_chat::{Effort, ToolChoice};
use serde_json::json;

use super::history::{self, MESSAGES};
use crate::app::App;
use crate::body::Fields;
use crate::dialect::asked::{self, Asked};
use crate::error::Result;

/// Anthropic's own floor.
const LEAST_BUDGET: usize = 1024;

pub struct Request {
    pub asked: Asked,
    pub hides_thinking: bool,
}

pub fn read(app: &App, fields: &mut Fields) -> Result<Request> {
    fields.refuse("mcp_servers", &[json!([])])?;
    let messages = history::read(app, fields)?;
    let mut asked = Asked::read(fields, MESSAGES, messages)?;
    read_tools(fields, &mut asked)?;
    read_choice(fields, &mut asked)?;

    let mut output = fields.object("output_config")?;
    // The second is the field's name in beta.
    read_format(&mut output, "format", &mut asked)?;
    read_format(fields, "output_format", &mut asked)?;
    let effort = asked::effort(&mut output, "effort")?.unwrap_or(Effort::High);
    asked.fallback_effort = Some(Effort::None);
    let hides_thinking = match fields.peek("thinking") {
        Some(_) => read_thinking(fields.object("thinking")?, effort, &mut asked)?,
        None => false,
    };
    Ok(Request { asked, hides_thinking })
}

/// Returns whether the thinking is to be hidden.
fn read_thinking(mut thinking: Fields, effort: Effort, asked: &mut Asked) -> Result<bool> {
    match thinking.required::<String>("type")?.as_str() {
        "disabled" => {
            asked.conversation.effort = Some(Effort::None);
            return Ok(false);
        }
        "adaptive" => {}
        "enabled" => match thinking.required("budget_tokens")? {
            budget @ LEAST_BUDGET.. => asked.conversation.thinking_budget = Some(budget),
            _ => return Err(thinking.invalid("budget_tokens", format!("must be at least {LEAST_BUDGET}"))),
        },
        _ => return Err(thinking.invalid("type", "must be enabled, adaptive or disabled")),
    }
    asked.conversation.effort = Some(effort);
    Ok(thinking.optional::<String>("display")?.as_deref() == Some("omitted"))
}

fn read_tools(fields: &mut Fields, asked: &mut Asked) -> Result<()> {
    let mut expects_hosted_search = false;
    for mut fields in fields.list("tools")? {
        match fields.optional::<String>("type")?.as_deref() {
            Some("custom") | None => {
                let mut tool = asked::function(&mut fields, "input_schema")?;
                tool.deferred = fields.flag("defer_loading")?;
                asked.add_tool(tool, &fields, "input_schema")?;
            }
            Some(hosted) => expects_hosted_search |= hosted.starts_with("tool_search_tool"),
        }
    }
    // Nothing would ever bring the deferred ones to light.
    if expects_hosted_search {
        asked.conversation.tools.iter_mut().for_each(|tool| tool.deferred = false);
    }
    Ok(())
}

fn read_choice(fields: &mut Fields, asked: &mut Asked) -> Result<()> {
    if fields.peek("tool_choice").is_none() {
        return Ok(());
    }
    let mut choice = fields.object("tool_choice")?;
    asked.conversation.parallel_calls = !choice.flag("disable_parallel_tool_use")?;
    asked.conversation.tool_choice = match choice.required::<String>("type")?.as_str() {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(choice.required("name")?),
        _ => return Err(choice.invalid("type", "must be auto, none, any or tool")),
    };
    Ok(())
}

fn read_format(fields: &mut Fields, name: &str, asked: &mut Asked) -> Result<()> {
    if fields.peek(name).is_none() {
        return Ok(());
    }
    let mut format = fields.object(name)?;
    match format.required::<String>("type")?.as_str() {
        "json_schema" => asked.require_schema(&mut format, "schema"),
        _ => Err(format.invalid("type", "must be json_schema")),
    }
}
