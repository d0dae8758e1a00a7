//! System One's three kinds of question, and their answers.

use serde_json::{Map, Value, json};

use super::{NOT_CONTENT, is_content};

const MAX_OPTIONS: usize = 255;

pub struct Question {
    kind: QuestionType,
    pub instructions: Option<Value>,
    /// Each option's label and description, which may be null.
    options: Map<String, Value>,
}

#[derive(Clone, Copy)]
enum QuestionType {
    /// True or false.
    Noul,
    Choice,
    /// Levels, numbered from 0.
    Score,
}

/// The question's field, if one is at fault, and the problem.
pub type Mistake = (Option<&'static str>, String);

impl Question {
    pub fn read(question: &Value) -> Result<Self, Mistake> {
        let mistake = |field, problem: &str| Err((Some(field), problem.into()));
        if !question.is_object() {
            return Err((None, "must be an object".into()));
        }
        let criteria = &question["criteria"];
        let (kind, options): (_, Map<_, _>) = match (question["type"].as_str(), criteria) {
            (Some("noul"), Value::Null | Value::Object(_)) => (
                QuestionType::Noul,
                ["true", "false"].map(|label| (label.into(), criteria[label].clone())).into_iter().collect(),
            ),
            (Some("choice"), Value::Object(options)) => (QuestionType::Choice, options.clone()),
            (Some("score"), Value::Array(levels)) if !levels.contains(&Value::Null) => (
                QuestionType::Score,
                (0..).zip(levels).map(|(level, text)| (format!("{level}"), text.clone())).collect(),
            ),
            (Some("noul" | "choice"), _) => {
                return mistake("criteria", "must be an object of labels and descriptions");
            }
            (Some("score"), _) => return mistake("criteria", "must be an array of the levels' descriptions"),
            _ => return mistake("type", "must be noul, choice or score"),
        };
        if !(1..=MAX_OPTIONS).contains(&options.len()) {
            return mistake("criteria", &format!("must hold from 1 to {MAX_OPTIONS} options"));
        }
        if !options.values().all(|description| description.is_null() || is_content(description)) {
            return mistake("criteria", &format!("each description {NOT_CONTENT}"));
        }
        match question.get("instructions").filter(|instructions| !instructions.is_null()) {
            Some(instructions) if !is_content(instructions) => mistake("instructions", NOT_CONTENT),
            instructions => Ok(Self { kind, instructions: instructions.cloned(), options }),
        }
    }

    /// The options as the prompt lists them.
    pub fn options(&self) -> Vec<Value> {
        let show = |(label, description): (&String, &Value)| match description {
            Value::Null => json!({ "label": label }),
            _ => json!({ "label": label, "description": description }),
        };
        self.options.iter().map(show).collect()
    }

    pub fn answer(&self, probabilities: &[f64]) -> Value {
        let labelled = || self.options.keys().zip(probabilities.iter().copied());
        let all: Map<_, _> =
            labelled().map(|(label, probability)| (label.clone(), probability.into())).collect();
        let confidence = confidence(probabilities);
        match self.kind {
            QuestionType::Noul => json!({ "type": "noul", "noul": probabilities[0] }),
            QuestionType::Choice => {
                // Of equals, `min_by` keeps the first.
                let best = labelled().min_by(|a, b| b.1.total_cmp(&a.1)).map(|(label, _)| label);
                json!({ "type": "choice", "choice": best, "probabilities": all, "confidence": confidence })
            }
            QuestionType::Score => {
                let mean: f64 =
                    (0..).zip(probabilities).map(|(level, probability)| f64::from(level) * probability).sum();
                json!({
                    "type": "score",
                    "score": mean,
                    "legend": self.options,
                    "probabilities": all,
                    "confidence": confidence,
                })
            }
        }
    }
}

/// 1 minus the normalized entropy: 0 for a toss-up, 1 for a certainty.
fn confidence(probabilities: &[f64]) -> f64 {
    let entropy: f64 = probabilities.iter().filter(|&&p| p > 0.0).map(|p| -p * p.ln()).sum();
    if entropy > 0.0 { (1.0 - entropy / (probabilities.len() as f64).ln()).max(0.0) } else { 1.0 }
}
