use serde_json::json;

use crate::models::tiny;
use crate::server::Server;
use crate::{finish, riffle, succeed};

#[test]
fn a_chat_matches_the_server_turn_by_turn() {
    let model = tiny();
    let server = Server::start(&mut riffle(&["serve", "--model", &model.path]));
    let reply = |turns: &[&str]| {
        let roles = std::iter::once("system").chain(["user", "assistant"].into_iter().cycle());
        let texts = ["Be brief."].iter().chain(turns);
        let messages: Vec<_> =
            roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect();
        let body = json!({"messages": messages, "max_tokens": 12, "seed": 5, "temperature": 0.7});
        server.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let run = |prompt: &[&str], input| {
        let flags = ["--system", "Be brief.", "--max-tokens", "12", "--seed", "5", "--temperature", "0.7"];
        succeed(&[&["run", &model.path], prompt, &flags].concat(), input).stdout
    };
    let (first, afresh) = (reply(&["Hello"]), reply(&["And you?"]));
    let second = reply(&["Hello", &first, "And you?"]);
    assert!(!first.is_empty() && second != afresh);

    assert_eq!(run(&["Hello"], ""), format!("{first}\n"));
    assert_eq!(run(&["-"], "Hello\nAnd you?"), format!("{}\n", reply(&["Hello\nAnd you?"])));
    assert_eq!(run(&[], "Hello\n\nAnd you?"), format!("{first}\n{second}\n"));
    assert_eq!(run(&[], "Hello\n/clear\nAnd you?\n/exit\nUnread\n"), format!("{first}\n{afresh}\n"));
}

#[test]
fn a_prompt_beyond_the_context_is_an_error() {
    let outcome = finish(&mut riffle(&["run", &tiny().path, "--max-context", "4"]), "Hello there\n");
    assert_eq!((outcome.code, &*outcome.stdout), (Some(1), ""));
    let last = outcome.stderr.lines().last().unwrap();
    assert!(last.starts_with("error: ") && last.contains("context length is 4"), "{last}");
}

#[test]
fn a_reader_that_leaves_ends_it_quietly() {
    let model = tiny();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let outcome = finish(riffle(&["run", &model.path, "Hello", "--log-level", "warn"]).stdout(writer), "");
    assert_eq!((outcome.code, &*outcome.stderr), (Some(0), ""));
}
