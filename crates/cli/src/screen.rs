//! Shows a reply as it arrives, with the thinking apart from the answer.

use std::io::{self, IsTerminal, Stderr, Stdout, Write};

use clap::builder::styling::Style;
use riffle::Event;

pub struct Screen<A, T> {
    answers: A,
    thoughts: T,
    style: Style,
    is_thinking: bool,
}

impl Screen<Stdout, Stderr> {
    pub fn standard() -> Self {
        let is_styled = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let style = if is_styled { Style::new().dimmed() } else { Style::new() };
        Self { answers: io::stdout(), thoughts: io::stderr(), style, is_thinking: false }
    }
}

impl<A: Write, T: Write> Screen<A, T> {
    pub fn show(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Reasoning(text) => {
                self.is_thinking = true;
                // Styled piece by piece, so that Ctrl-C cannot leave the terminal dim.
                self.note(&format!("{0}{text}{0:#}", self.style));
                Ok(())
            }
            Event::Text(text) => self.answer(text),
            Event::Finished(_) => self.answer("\n"),
            // A terminal chat offers no tools.
            _ => Ok(()),
        }
    }

    fn answer(&mut self, text: &str) -> io::Result<()> {
        if std::mem::take(&mut self.is_thinking) {
            self.note("\n\n");
        }
        self.answers.write_all(text.as_bytes())?;
        self.answers.flush()
    }

    /// The answer is still wanted when nobody reads the thinking.
    fn note(&mut self, text: &str) {
        drop(self.thoughts.write_all(text.as_bytes()));
    }
}

#[test]
fn thinking_is_dim_and_ends_before_the_answer() {
    let style = Style::new().dimmed();
    let mut screen = Screen { answers: Vec::new(), thoughts: Vec::new(), style, is_thinking: false };
    for event in [Event::Reasoning("Hm".into()), Event::Text("Ye".into()), Event::Text("s".into())] {
        screen.show(&event).unwrap();
    }
    screen.answer("\n").unwrap();
    assert_eq!((&*screen.thoughts, &*screen.answers), (&b"\x1b[2mHm\x1b[0m\n\n"[..], &b"Yes\n"[..]));
}
