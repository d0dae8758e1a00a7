use riffle::{
    Attachment, Conversation, Ending, Error, Event, File, GenerateOptions, Llm, LoadOptions, Message, Part,
    Refusal, Role, Stream, Tool,
};
use serde_json::Value;

use crate::{greedy, json, model, options, path, reference, tiny};

/// The prompt of the reference's diary, and its reply of 96 tokens, as text.
fn diary(llm: &Llm) -> [String; 2] {
    let ids = |key: &str| serde_json::from_value::<Vec<u32>>(reference()["diary"][key].take()).unwrap();
    ["prompt", "tokens"].map(|key| llm.tokenizer().decode(&ids(key)))
}

fn finish(stream: Stream) -> riffle::Completion {
    let Event::Finished(completion) = stream.last().unwrap().unwrap() else { panic!("it did not finish") };
    completion
}

#[test]
fn a_conversation_thinks_calls_and_answers_as_in_transformers() {
    let (llm, reference) = (tiny(), reference());
    let tools = Vec::from_iter(reference["tools"].as_array().unwrap().iter().map(|tool| {
        Tool::new(tool["function"]["name"].as_str().unwrap(), "", tool["function"]["parameters"].clone())
    }));
    for errand in reference["errands"].as_array().unwrap() {
        let question = Message::new(Role::User, errand["question"].as_str().unwrap());
        let mut conversation = Conversation { tools: tools.clone(), ..Conversation::new(vec![question]) };
        let mut calls = Vec::new();
        for turn in errand["turns"].as_array().unwrap() {
            let mut stream = llm.converse(&conversation, &greedy(96)).unwrap();
            let (mut thought, mut text, mut end) = (String::new(), String::new(), None);
            for event in &mut stream {
                match event.unwrap() {
                    Event::Reasoning(more) => thought += &more,
                    Event::Text(more) => text += &more,
                    Event::ToolCall(call) => calls.push(call),
                    Event::Finished(completion) => end = Some(completion),
                    other => panic!("{other:?}"),
                }
            }
            let (end, count) = (end.unwrap(), |key: &str| turn[key].as_array().unwrap().len());
            assert_eq!([&turn["thought"], &turn["text"]], [&thought, &text]);
            assert_eq!(
                [end.timings.prompt_tokens, end.timings.reply_tokens],
                ["prompt", "tokens"].map(count)
            );
            assert_eq!(end.ending, Ending::StopToken);

            let result = Message::new(Role::Tool, errand["result"].as_str().unwrap());
            let result = Message { call_id: Some(calls[0].id.clone()), ..result };
            conversation.messages.extend([stream.into_message().unwrap(), result]);
        }
        let [call] = &calls[..] else { panic!("{calls:?}") };
        assert_eq!(errand["call"]["name"], call.name);
        assert_eq!(errand["call"]["arguments"], serde_json::from_str::<Value>(&call.arguments).unwrap());
    }
}

#[test]
fn raw_text_is_continued_and_a_chat_has_the_same_answer_without_the_thinking() {
    let llm = tiny();
    let [prompt, reply] = diary(&llm);
    assert_eq!(llm.generate(&prompt, &greedy(96)).unwrap().into_text().unwrap(), reply);

    let stream = llm.chat(&[Message::new(Role::User, "Write a diary about Rome.")], &greedy(96)).unwrap();
    drop(llm);
    assert_eq!(stream.into_text().unwrap(), reply.split_once("</think>\n\n").unwrap().1);
}

#[test]
fn a_reply_ends_at_its_limit_or_before_a_stop_string() {
    let llm = tiny();
    let [prompt, reply] = diary(&llm);
    let end = finish(llm.generate(&prompt, &greedy(5)).unwrap());
    assert_eq!((end.ending, end.timings.reply_tokens), (Ending::Length, 5));

    let stopping = GenerateOptions { stop: vec!["Rome".into()], ..greedy(96) };
    let text = llm.generate(&prompt, &stopping).unwrap().into_text().unwrap();
    assert_eq!(text, reply.split_once("Rome").unwrap().0);
}

#[test]
fn a_seed_gives_the_same_reply_alone_or_beside_other_threads() {
    let llm = tiny();
    let sample = |seed| {
        let hot = GenerateOptions { temperature: Some(2.0), top_k: Some(0), top_p: Some(1.0), ..greedy(40) };
        llm.generate("The", &GenerateOptions { seed: Some(seed), ..hot }).unwrap().into_text().unwrap()
    };
    let (seeds, sample) = ([1, 2, 3], &sample);
    let together = std::thread::scope(|scope| {
        seeds.map(|seed| scope.spawn(move || sample(seed))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(together, seeds.map(sample));
    assert_ne!(together[0], together[1]);
}

#[test]
fn dropping_a_stream_cancels_its_request_and_shutting_down_fails_it() {
    let mut options = LoadOptions { max_context: Some(1 << 17), ..options() };
    options.scheduler.max_concurrent_requests = 1;
    let llm = Llm::load(&model(), &options).unwrap();
    // Its prefill would take minutes.
    let long = || llm.generate(&"1 ".repeat(60_000), &greedy(1)).unwrap();
    drop(long());
    finish(llm.generate("The", &greedy(1)).unwrap());
    assert_eq!((llm.stats().cancelled, llm.stats().completed), (1, 1));

    let mut stream = long();
    llm.shut_down();
    assert!(matches!((stream.next(), stream.next()), (Some(Err(Error::Failed(_))), None)));
    assert!(matches!(stream.into_text(), Err(Error::Failed(_))));
}

#[test]
fn a_bad_request_is_an_error_and_the_next_is_answered() {
    let llm = Llm::load(&model(), &LoadOptions { max_context: Some(32), ..options() }).unwrap();
    let refusal = |text: &str, options| llm.generate(text, &options).err().unwrap();
    assert!(matches!(refusal("", greedy(1)), Error::Refused(Refusal::EmptyPrompt)));
    let too_long = refusal(&"1 ".repeat(40), greedy(1));
    assert!(matches!(too_long, Error::Refused(Refusal::PromptTooLong { context: 32, .. })));
    for (options, cause) in [
        (greedy(0), "max_tokens is 0"),
        (GenerateOptions { temperature: Some(f32::NAN), ..greedy(1) }, "temperature is NaN"),
        (GenerateOptions { top_p: Some(1.5), ..greedy(1) }, "top_p is 1.5, but must be from 0 to 1"),
        (GenerateOptions { stop: vec![String::new()], ..greedy(1) }, "stop has an empty string"),
    ] {
        assert!(
            matches!(refusal("The", options), Error::InvalidOption(text) if text.starts_with(cause)),
            "{cause}"
        );
    }
    assert_eq!(finish(llm.generate("The", &greedy(1)).unwrap()).timings.reply_tokens, 1);
}

#[test]
fn images_and_pdfs_are_decoded_without_a_worker_process() {
    let (expected, mut options) = (json("crates/model/tests/fixtures/vision/chat.json"), options());
    options.vision.max_image_pixels = expected["max_pixels"].as_u64().map(|pixels| pixels as usize);
    let llm = Llm::load(&path("crates/model/tests/fixtures/vision"), &options).unwrap();
    let file = |owner: &str, name: &str| {
        let bytes = std::fs::read(path(&format!("crates/{owner}/tests/fixtures/{name}"))).unwrap();
        Part::File(Attachment { file: File::new(bytes), field: name.into() })
    };
    let ask = |parts| llm.chat(&[Message::of_parts(Role::User, parts)], &greedy(1)).map(finish);

    let [first, second] = ["vision/0.png", "vision/1.png"].map(|name| file("model", name));
    let [compare, and] = ["Compare", " and"].map(|text| Part::Text(text.into()));
    let end = ask(vec![compare, first, and.clone(), second, and]).unwrap();
    assert_eq!(expected["prompt_tokens"], end.timings.prompt_tokens);

    // These are formats that a worker would take.
    ask(vec![file("media", "lossy.webp")]).unwrap();
    assert_eq!(llm.stats().encoded_images, 3);
    let refusal = ask(vec![file("media", "locked.pdf")]).unwrap_err().to_string();
    assert!(refusal.starts_with("locked.pdf: ") && refusal.contains("PDF"), "{refusal}");
}
