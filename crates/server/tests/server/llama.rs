use serde_json::{Value, json};

use crate::harness::{CONTEXT, LLAMA, Server, VOCABULARY, ids, round_certainty, text};

#[test]
fn a_whole_reply_has_its_tokens_and_timings() {
    let (server, tokens) = (Server::saying("Hello world"), ids("Hello world<|im_end|>"));
    let whole =
        server.whole(LLAMA, json!({ "prompt": [5, 6, 7, 8], "return_tokens": true, "cache_prompt": false }));
    assert_eq!(["content", "stop_type"].map(|name| &whole[name]), ["Hello world", "eos"]);
    assert_eq!([&whole["tokens"], &whole["stop"]], [&json!(tokens), &json!(true)]);
    assert_eq!(["tokens_evaluated", "tokens_predicted"].map(|name| &whole[name]), [4, 3]);
    assert_eq!(["cache_n", "prompt_n", "predicted_n"].map(|name| &whole["timings"][name]), [0, 4, 3]);
    for phase in ["prompt", "predicted"] {
        for measure in ["ms", "per_token_ms", "per_second"] {
            assert!(whole["timings"][format!("{phase}_{measure}")].is_f64(), "{phase}_{measure}");
        }
    }
    assert_eq!(server.whole(LLAMA, json!({}))["tokens"], json!([]));
}

#[test]
fn the_reply_says_why_it_ended() {
    let server = Server::saying("Hello world");
    let ending = |request| {
        let whole = server.whole(LLAMA, request);
        ["stop_type", "stopping_word"].map(|name| whole[name].clone())
    };
    assert_eq!(ending(json!({ "stop": ["wor"] })), ["word", "wor"]);
    assert_eq!(ending(json!({ "n_predict": 1 })), ["limit", ""]);
    assert_eq!(ending(json!({ "n_predict": -1 })), ["eos", ""]);
}

#[test]
fn a_stream_has_one_entry_for_each_token_and_one_to_end() {
    let tokens = ids("𠮷🦦<|im_end|>");
    let entries = Server::saying("𠮷🦦").stream(LLAMA, json!({})).all_data();
    let (last, pieces) = entries.split_last().unwrap();
    assert!(tokens.len() > 3, "the characters should be split");
    assert_eq!(pieces.len(), tokens.len());
    for (piece, token) in pieces.iter().zip(&tokens) {
        assert_eq!([&piece["tokens"], &piece["stop"]], [&json!([token]), &json!(false)]);
    }
    assert_eq!(entries.iter().map(text).collect::<String>(), "𠮷🦦");
    assert_eq!([&last["stop"], &last["timings"]["predicted_n"]], [&json!(true), &json!(tokens.len())]);
}

#[test]
fn probabilities_ignore_bias_and_temperature() {
    let request = json!({ "n_predict": 2, "n_probs": 40, "temperature": 0.5, "logit_bias": [[512, 100]] });
    let whole = round_certainty(Server::scripted(CONTEXT, |_| 700).whole(LLAMA, request));
    let positions = whole["completion_probabilities"].as_array().unwrap();
    assert_eq!(positions.len(), 2);
    let pair = |entry: &Value| (entry["id"].as_u64().unwrap(), entry["logprob"].as_f64().unwrap());
    let expected: Vec<_> =
        [(700, 0.0)].into_iter().chain((0..39).map(|id| (id, -40.0 - id as f64 / 1024.0))).collect();
    for position in positions {
        assert_eq!(pair(position), (512, -40.5));
        assert_eq!(
            position["top_logprobs"].as_array().unwrap().iter().map(pair).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn stray_bytes_are_replaced_and_padding_is_silent() {
    for (token, content) in [(ids("🦦")[0], "\u{FFFD}\u{FFFD}"), (VOCABULARY as u32 - 1, "")] {
        let request = json!({ "n_predict": 2, "n_probs": 1, "return_tokens": true });
        let whole = Server::scripted(CONTEXT, move |_| token).whole(LLAMA, request);
        assert_eq!((text(&whole), &whole["tokens"]), (content, &json!([token, token])));
    }
}
