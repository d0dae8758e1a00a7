//! Opens a schema's references and combinators out into plain alternatives.

use serde_json::Value;

use super::schema::ValidatedSchema;

/// Bounds the expansion, since nested choices multiply.
const MAX_STEPS: usize = 50_000;

/// Subschemas that one value must all fit. Their `$ref`, `allOf`, `anyOf` and `oneOf` are accounted
/// for, so only their other keywords count.
#[derive(Clone, Default)]
pub struct Conjunction<'a>(pub Vec<&'a Value>);

impl<'a> Conjunction<'a> {
    /// A value fits all of `parts` if it fits one of the returned conjunctions.
    pub fn alternatives(schema: &'a ValidatedSchema, parts: &[&'a Value]) -> Result<Vec<Self>, String> {
        let (mut found, mut steps) = (Vec::new(), 0);
        // What has been taken, and the choices that are left to make.
        let mut unfinished =
            vec![(Self::default(), parts.iter().map(|&part| only(part)).collect::<Vec<_>>())];
        while let Some((taken, mut choices)) = unfinished.pop() {
            let Some(choice) = choices.pop() else {
                found.push(taken);
                continue;
            };
            for part in choice.iter().rev().filter(|&part| *part != false) {
                steps += 1 + choices.len();
                if steps > MAX_STEPS {
                    return Err("has too many alternatives, or refers only to itself".into());
                }
                let (mut taken, mut choices) = (taken.clone(), choices.clone());
                if part.is_object() && !taken.0.iter().any(|&other| std::ptr::eq(other, part)) {
                    taken.0.push(part);
                    let all = part["allOf"].as_array().into_iter().flatten();
                    choices.extend(all.chain(schema.target(part)).map(only));
                    // llguidance has refused any `oneOf` whose options may overlap.
                    let any = ["anyOf", "oneOf"].into_iter().filter_map(|keyword| part[keyword].as_array());
                    choices.extend(any.map(Vec::as_slice));
                }
                unfinished.push((taken, choices));
            }
        }
        Ok(found)
    }

    pub fn each(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |part| part.get(keyword))
    }

    pub fn first_of(&self, keywords: &[&'static str]) -> Option<&'static str> {
        keywords.iter().copied().find(|keyword| self.each(keyword).next().is_some())
    }

    /// Whether every `type` allows this one.
    pub fn admits(&self, kind: &str) -> bool {
        let is_named = |name: &Value| name == kind || name == "number" && kind == "integer";
        self.each("type")
            .all(|names| names.as_array().map_or(is_named(names), |all| all.iter().any(is_named)))
    }

    /// The values that every `enum` and `const` allows. `None` if there are no such keywords.
    pub fn literals(&self) -> Option<Vec<&'a Value>> {
        let enums = self.each("enum").filter_map(Value::as_array).map(Vec::as_slice);
        let lists: Vec<_> = enums.chain(self.each("const").map(only)).collect();
        let (first, others) = lists.split_first()?;
        Some(first.iter().filter(|value| others.iter().all(|list| list.contains(value))).collect())
    }

    pub fn property(&self, key: &str) -> Vec<&'a Value> {
        self.0
            .iter()
            .filter_map(|part| part["properties"].get(key).or(part.get("additionalProperties")))
            .collect()
    }

    pub fn item(&self, position: usize) -> Vec<&'a Value> {
        let item = |part| {
            let (prefix, rest) = items(part);
            prefix.get(position).or(rest)
        };
        self.0.iter().copied().filter_map(item).collect()
    }

    /// From this position on, all items have the same schema.
    pub fn prefix_length(&self) -> usize {
        self.0.iter().map(|part| items(part).0.len()).max().unwrap_or(0)
    }
}

fn only(part: &Value) -> &[Value] {
    std::slice::from_ref(part)
}

/// The schemas of the first items, and that of the rest. Older drafts list the first under `items`.
fn items(part: &Value) -> (&[Value], Option<&Value>) {
    match part["items"].as_array() {
        Some(prefix) => (prefix, part.get("additionalItems")),
        None => (part["prefixItems"].as_array().map_or(&[], Vec::as_slice), part.get("items")),
    }
}
