//! The fields that every generating route shares.

use riffle_engine::Engine;
use riffle_engine::testing::{FakeModel, scripted};
use riffle_model::Capacity;
use riffle_server::ServerSettings;
use serde_json::{Value, json};

use crate::harness::{CONTEXT, LLAMA, ROUTES, Server, VOCABULARY, header, ids, text};

/// On every route, streamed and not.
#[track_caller]
fn assert_says(server: &Server, request: Value, expected: &str) {
    for route in ROUTES {
        assert_eq!(text(&server.whole(route, request.clone())), expected, "{route} {request}");
        let streamed: String = server.stream(route, request.clone()).all_data().iter().map(text).collect();
        assert_eq!(streamed, expected, "{route} {request}");
    }
}

/// A model that always gives x, y and z the logits 3, 2.5 and 2, and nothing else a chance.
fn undecided(header: &riffle_formats::Metadata) -> Server {
    let capacity = Capacity { rows: 64, outputs: 1, pages: 16, slots: 1, speculative_rows: 0 };
    let model = FakeModel::new(VOCABULARY, capacity, |_: &[u32], logits: &mut [f32]| {
        logits.fill(-100.0);
        for (letter, logit) in [("x", 3.0), ("y", 2.5), ("z", 2.0)] {
            logits[ids(letter)[0] as usize] = logit;
        }
        Ok(())
    });
    Server::start(header, Engine::start(Box::new(model), Default::default()), ServerSettings::default())
}

#[test]
fn stop_strings_cut_the_text_and_false_starts_do_not() {
    let server = Server::saying("Hello world, Привет");
    assert_says(&server, json!({ "stop": "lo wo" }), "Hel");
    assert_says(&server, json!({ "stop": ["never", "иве"] }), "Hello world, Пр");
    assert_says(&server, json!({ "stop": ["world!", "ветер"] }), "Hello world, Привет");
}

#[test]
fn the_limit_goes_by_three_names_and_is_clamped_to_the_context() {
    let server = Server::scripted(CONTEXT, |_| 0);
    for name in ["max_tokens", "max_completion_tokens", "n_predict"] {
        assert_says(&server, json!({ name: 3 }), "!!!");
    }
    assert_says(&server, json!({ "max_tokens": 0 }), "");
    for route in ROUTES {
        let timings = &server.whole(route, json!({ "max_tokens": 32_000 }))["timings"];
        let counts = ["cache_n", "prompt_n", "predicted_n"].map(|name| timings[name].as_u64().unwrap());
        assert_eq!(counts.iter().sum::<u64>(), CONTEXT as u64);
    }
}

#[test]
fn a_bias_forces_or_bans_a_token() {
    let (server, [hello, x]) = (Server::saying("Hello"), ["Hello", "x"].map(|text| ids(text)[0]));
    let with = |bias| json!({ "logit_bias": bias, "max_tokens": 2, "temperature": 0 });
    for forcing in [json!({ x.to_string(): 100 }), json!([[x, 100]]), json!([["x", 100]])] {
        assert_says(&server, with(forcing), "xx");
    }
    for banning in [json!({ hello.to_string(): -100 }), json!([[hello, false]])] {
        assert_says(&server, with(banning), "!!");
    }
}

#[test]
fn a_bias_that_leaves_the_format_no_token_is_the_requests_fault() {
    let schema = json!({ "type": "json_schema", "json_schema": { "name": "one", "schema": { "const": 1 } } });
    let bans = ["1", " ", "\n"].map(|text| json!([ids(text)[0], false]));
    let request = json!({
        "messages": [{ "role": "user", "content": "Hi" }],
        "response_format": schema,
        "reasoning_effort": "none",
        "logit_bias": bans,
    });
    let answer =
        Server::saying("Hello").call("POST /v1/chat/completions", &[], request.to_string().as_bytes());
    assert_eq!(answer.json(400)["error"]["param"], "logit_bias");
}

#[test]
fn ignore_eos_bans_the_end_of_the_turn() {
    let request = json!({ "ignore_eos": true, "max_tokens": 2, "temperature": 0 });
    assert_says(&Server::saying("Hello"), request, "Hello!");
}

#[test]
fn each_filter_reaches_the_sampler() {
    let server = undecided(&header());
    for (name, value) in
        [("temperature", json!(0)), ("top_k", json!(1)), ("top_p", json!(0.1)), ("min_p", json!(0.9))]
    {
        assert_says(&server, json!({ name: value, "max_tokens": 30 }), &"x".repeat(30));
    }
}

#[test]
fn each_penalty_reaches_the_sampler() {
    let server = undecided(&header());
    let greedy = |more: Value| {
        let mut request = json!({ "prompt": "Q", "temperature": 0, "max_tokens": 5 });
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        text(&server.whole(LLAMA, request)).to_owned()
    };
    assert_eq!(greedy(json!({ "presence_penalty": 0.8 })), "xyxxx");
    assert_eq!(greedy(json!({ "frequency_penalty": 0.8 })), "xyxzy");
    assert_eq!(greedy(json!({ "repetition_penalty": 2 })), "xyzxx");
    assert_eq!(greedy(json!({ "repeat_penalty": 2, "repeat_last_n": 1 })), "xyxyx");
}

#[test]
fn a_seed_repeats_a_reply_and_without_one_replies_differ() {
    let server = undecided(&header());
    let reply =
        |seed: Value| text(&server.whole(LLAMA, json!({ "seed": seed, "n_predict": 100 }))).to_owned();
    assert_eq!(reply(json!(7)), reply(json!(7)));
    assert_ne!(reply(json!(7)), reply(json!(u64::MAX)));
    assert_ne!(reply(json!(-1)), reply(json!(-1)));
    assert_ne!(reply(Value::Null), reply(Value::Null));
}

#[test]
fn the_file_supplies_what_a_request_leaves_out() {
    let mut header = header();
    header.insert("general.sampling.top_k", riffle_formats::Value::I32(1));
    let server = undecided(&header);
    assert_says(&server, json!({ "max_tokens": 30 }), &"x".repeat(30));
    assert!(text(&server.whole(LLAMA, json!({ "top_k": -1, "n_predict": 100, "seed": 1 }))).contains('z'));
}

#[test]
fn text_prompts_start_with_bos_if_the_model_wants_one() {
    let mut header = header();
    header.insert("tokenizer.ggml.add_bos_token", riffle_formats::Value::Bool(true));
    let echo_first = scripted(VOCABULARY, CONTEXT, |sequence| sequence[0]);
    let server = Server::start(&header, echo_first, ServerSettings::default());
    let first =
        |prompt| server.whole(LLAMA, json!({ "prompt": prompt, "n_predict": 1, "return_tokens": true }));
    assert_eq!(first(json!("Hi"))["tokens"], json!(ids("<|endoftext|>")));
    assert_eq!(first(json!([5, 6]))["tokens"], json!([5]));
    let tokenize = |add| server.post("/tokenize", &json!({ "content": "Hi", "add_special": add })).json(200);
    assert_eq!(tokenize(true)["tokens"], json!(ids("<|endoftext|>Hi")));
    assert_eq!(tokenize(false)["tokens"], json!(ids("Hi")));
}
