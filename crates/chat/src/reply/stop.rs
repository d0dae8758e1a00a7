//! Finds stop strings in text that arrives in pieces.

pub struct StopStrings {
    stops: Vec<String>,
    /// The end of the text so far, if a stop string starts that way.
    held: String,
}

impl StopStrings {
    pub fn new(mut stops: Vec<String>) -> Self {
        stops.retain(|stop| !stop.is_empty());
        Self { stops, held: String::new() }
    }

    /// Returns the text that cannot be part of a stop string, and the stop string that follows it.
    pub fn push(&mut self, text: &str) -> (String, Option<String>) {
        self.held.push_str(text);
        // The stop string that ends first wins, so the result does not depend on where pieces end.
        let matches = self.stops.iter().filter_map(|stop| Some((self.held.find(stop)?, stop)));
        if let Some((start, stop)) = matches.min_by_key(|&(start, stop)| (start + stop.len(), start)) {
            self.held.truncate(start);
            return (std::mem::take(&mut self.held), Some(stop.clone()));
        }
        let may_start_stop =
            |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let certain = self.held.char_indices().map(|(start, _)| start).find(may_start_stop);
        (self.held.drain(..certain.unwrap_or(self.held.len())).collect(), None)
    }

    pub fn release(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(stops: &[&str], text: &str, piece_size: usize) -> (String, Option<String>) {
        let mut finder = StopStrings::new(stops.iter().map(|&stop| stop.into()).collect());
        let mut shown = String::new();
        for piece in text.chars().collect::<Vec<_>>().chunks(piece_size) {
            let (certain, stop) = finder.push(&String::from_iter(piece));
            shown += &certain;
            if stop.is_some() {
                return (shown, stop);
            }
        }
        (shown + &finder.release(), None)
    }

    #[test]
    fn the_result_is_the_same_wherever_pieces_end() {
        let cases: [(&[&str], &str, &str, Option<&str>); 6] = [
            (&["END"], "an EN, an END, more", "an EN, an ", Some("END")),
            (&["aab"], "aaaab", "aa", Some("aab")),
            (&["abcd", "bc"], "xabcd", "xa", Some("bc")),
            (&["c", "bc"], "abc", "a", Some("bc")),
            (&["ёж"], "ёё ёж", "ёё ", Some("ёж")),
            (&["", "END"], "almost EN", "almost EN", None),
        ];
        for (stops, text, shown, stop) in cases {
            for size in 1..=text.len() {
                assert_eq!(run(stops, text, size), (shown.into(), stop.map(Into::into)), "{text} by {size}");
            }
        }
    }

    #[test]
    fn text_is_released_as_soon_as_it_cannot_match() {
        let mut finder = StopStrings::new(vec!["END".into()]);
        assert_eq!(finder.push("an EN"), ("an ".into(), None));
        assert_eq!(finder.push("TRY"), ("ENTRY".into(), None));
    }
}
