use std::collections::BTreeMap;

use riffle_chat::{Chat, Conversation, Message, PromptError, Role};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::fixtures::{self, chat, header};

#[derive(Deserialize)]
struct Fixture {
    cases: Vec<Case>,
    templates: BTreeMap<String, Template>,
}

#[derive(Deserialize)]
struct Case {
    messages: Vec<BTreeMap<String, String>>,
    variables: Map<String, Value>,
}

#[derive(Deserialize)]
struct Template {
    source: String,
    outcomes: Vec<Outcome>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Text(String),
    Error(String),
}

impl Case {
    fn conversation(&self) -> Conversation {
        let messages = self.messages.iter().map(|fields| {
            let roles = [Role::System, Role::User, Role::Assistant];
            let role = roles.into_iter().find(|role| role.name() == fields["role"]).unwrap();
            Message {
                reasoning: fields.get("reasoning_content").cloned(),
                ..Message::new(role, &fields["content"])
            }
        });
        Conversation { template_variables: self.variables.clone(), ..Conversation::new(messages.collect()) }
    }
}

fn greeting() -> Conversation {
    Conversation::new(vec![Message::new(Role::User, "Hi")])
}

#[test]
fn templates_render_as_in_transformers() {
    let Fixture { cases, templates } = fixtures::json("templates.json");
    assert_eq!(templates.len(), 5);
    for (name, Template { source, outcomes }) in templates {
        let chat = chat(&source);
        assert_eq!(outcomes.len(), cases.len());
        for (number, (case, outcome)) in cases.iter().zip(outcomes).enumerate() {
            let tokens = chat.prompt(&case.conversation()).map(|prompt| prompt.tokens);
            match outcome {
                Outcome::Text(text) => {
                    let tokens = tokens.unwrap_or_else(|error| panic!("{name} {number}: {error}"));
                    assert_eq!(chat.tokenizer.decode(&tokens), text, "{name} {number}");
                    assert_eq!(tokens, chat.tokenizer.encode(&text).unwrap(), "{name} {number}");
                }
                Outcome::Error(error) => {
                    assert_eq!(tokens, Err(PromptError::Rejected(error)), "{name} {number}")
                }
            }
        }
    }
}

#[test]
fn a_model_loads_without_a_usable_template() {
    let bare = Chat::from_gguf(&header("qwen")).unwrap();
    assert_eq!(bare.prompt(&greeting()), Err(PromptError::NoTemplate));
    assert!(matches!(chat("{% if %}").prompt(&greeting()), Err(PromptError::BrokenTemplate(_))));
}

#[test]
fn a_turn_that_the_template_drops_cannot_be_continued() {
    let mut conversation = greeting();
    conversation.messages.push(Message::new(Role::Assistant, "Hel"));
    let error = chat("{{ messages[0].content }}").prompt(&conversation).unwrap_err();
    assert!(error.to_string().contains("drops the assistant turn"), "{error}");
}

#[test]
fn variables_cannot_replace_the_messages() {
    let mut conversation = greeting();
    conversation.template_variables.insert("messages".into(), Value::Array(Vec::new()));
    let chat = chat("{{ messages[0].content }}");
    assert_eq!(chat.tokenizer.decode(&chat.prompt(&conversation).unwrap().tokens), "Hi");
}
