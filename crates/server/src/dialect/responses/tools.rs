//! Responses has several kinds of tool. To the model, each is a function with one flat name.

use std::collections::HashMap;

use riffle_chat::{Tool, ToolChoice};
use serde_json::{Value, json};

use crate::body::Fields;
use crate::dialect::chat_request::{self, ChatRequest};
use crate::error::{ApiError, Result};

/// A tool as the client knows it.
#[derive(Clone)]
pub struct ToolOrigin {
    pub name: String,
    pub namespace: Option<String>,
    /// It takes one raw text instead of JSON.
    pub is_custom: bool,
}

/// Each tool's origin, by its flat name.
#[derive(Default)]
pub struct ToolOrigins(HashMap<String, ToolOrigin>);

impl ToolOrigins {
    pub fn read(fields: &mut Fields, request: &mut ChatRequest) -> Result<Self> {
        let mut origins = Self::default();
        for tool in fields.list("tools")? {
            origins.add(tool, None, request)?;
        }
        request.conversation.parallel_calls = fields.optional("parallel_tool_calls")?.unwrap_or(true);
        request.conversation.tool_choice = choice(fields)?;
        Ok(origins)
    }

    /// A name that the model made up is passed on, so that the client can report the mistake to the model.
    pub fn of(&self, flat_name: &str) -> ToolOrigin {
        let made_up = || ToolOrigin { name: flat_name.to_owned(), namespace: None, is_custom: false };
        self.0.get(flat_name).cloned().unwrap_or_else(made_up)
    }

    fn add(&mut self, mut fields: Fields, namespace: Option<&str>, request: &mut ChatRequest) -> Result<()> {
        let kind: String = fields.required("type")?;
        let (mut tool, schema_field) = match kind.as_str() {
            "function" => (chat_request::function(&mut fields, "parameters")?, "parameters"),
            "custom" => (custom(&mut fields)?, "format"),
            "namespace" if namespace.is_none() => return self.add_namespace(fields, request),
            "namespace" => return Err(fields.invalid("type", "a namespace cannot hold another")),
            _hosted => return Ok(()),
        };
        let origin = ToolOrigin {
            name: tool.name,
            namespace: namespace.map(str::to_owned),
            is_custom: kind == "custom",
        };
        tool.name = flatten(namespace, &origin.name);
        self.0.insert(tool.name.clone(), origin);
        request.add_tool(tool, &fields, schema_field)
    }

    fn add_namespace(&mut self, mut fields: Fields, request: &mut ChatRequest) -> Result<()> {
        let (name, first) = (fields.required::<String>("name")?, request.conversation.tools.len());
        for member in fields.objects("tools")? {
            self.add(member, Some(&name), request)?;
        }
        // The namespace's description can be long, so only its first tool gets it.
        let about = fields.optional::<String>("description")?.filter(|about| !about.is_empty());
        if let (Some(about), Some(tool)) = (about, request.conversation.tools.get_mut(first)) {
            add_paragraph(&mut tool.description, &format!("About all {name}__ tools: {about}"));
        }
        Ok(())
    }
}

/// The flat name of the tool that a call or a choice refers to.
pub fn flat_name(fields: &mut Fields) -> Result<String> {
    Ok(flatten(fields.optional::<String>("namespace")?.as_deref(), &fields.required::<String>("name")?))
}

fn flatten(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.to_owned(), |namespace| format!("{namespace}__{name}"))
}

fn custom(fields: &mut Fields) -> Result<Tool> {
    let parameters = json!({
        "type": "object",
        "properties": { "input": { "type": "string", "description": "The tool's whole input, as raw text" } },
        "required": ["input"],
        "additionalProperties": false,
    });
    let description: String = fields.optional("description")?.unwrap_or_default();
    let mut tool = Tool::new(fields.required::<String>("name")?, description, parameters);
    let mut format = fields.object("format")?;
    if format.optional::<String>("type")?.as_deref() == Some("grammar") {
        let (syntax, grammar): (String, String) =
            (format.required("syntax")?, format.required("definition")?);
        match syntax.as_str() {
            "regex" => {
                tool.parameters["properties"]["input"]["pattern"] = format!("^(?:{grammar})$").into();
                tool.strict = true;
            }
            "lark" => {
                add_paragraph(&mut tool.description, &format!("The input follows this grammar:\n{grammar}"));
                tool.input_grammar = Some(grammar);
            }
            _ => return Err(format.invalid("syntax", "must be lark or regex")),
        }
    }
    Ok(tool)
}

fn add_paragraph(text: &mut String, paragraph: &str) {
    if !text.is_empty() {
        *text += "\n\n";
    }
    *text += paragraph;
}

fn choice(fields: &mut Fields) -> Result<ToolChoice> {
    if !fields.peek("tool_choice").is_some_and(Value::is_object) {
        return chat_request::choice_word(fields);
    }
    let mut choice = fields.object("tool_choice")?;
    match choice.required::<String>("type")?.as_str() {
        "function" | "custom" => Ok(ToolChoice::Named(flat_name(&mut choice)?)),
        _ => Err(ApiError::unsupported(&choice.path("type"), "only function and custom are supported")),
    }
}
