//! A conversation with a model.

use std::path::Path;

use traxel_tracer::Result;

use super::{LanguageModel, Pieces};

pub(super) const ASSISTANT: &str = "assistant";

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or another that the model's template knows.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// The instructions that a conversation starts with.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model says.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(ASSISTANT, content)
    }

    fn new(role: &str, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
        }
    }
}

/// A conversation, of which each turn reads only what is new.
///
/// ```no_run
/// use traxel::language::Chat;
///
/// let mut chat = Chat::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// println!("{}", chat.say("What is the capital of France?")?);
/// for piece in chat.stream("And of Italy?")? {
///     print!("{}", piece?);
/// }
/// assert_eq!(chat.messages.len(), 4);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Chat {
    /// The turns so far. You can change them, to add a system message or to forget the oldest.
    pub messages: Vec<Message>,
    /// The model that answers.
    pub model: LanguageModel,
}

impl Chat {
    /// An empty conversation with the model that [`LanguageModel::load`] gives.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::new(LanguageModel::load(source)?)
    }

    /// An empty conversation.
    ///
    /// # Errors
    /// If the model has no chat template.
    pub fn new(model: LanguageModel) -> Result<Self> {
        model.tokenizer().template()?;
        Ok(Self {
            messages: Vec::new(),
            model,
        })
    }

    /// The model's answer to what the user says. Both are added to the messages.
    ///
    /// # Errors
    /// If the conversation would fill the model's context. The messages are then as before.
    pub fn say(&mut self, text: &str) -> Result<String> {
        self.stream(text)?.collect()
    }

    /// As [`say`](Self::say), a token's text at a time. If it is dropped early, the answer is what
    /// it has given.
    pub fn stream(&mut self, text: &str) -> Result<Pieces<'_>> {
        self.messages.push(Message::user(text));
        let mut pieces = match self.model.stream(&self.messages) {
            Ok(pieces) => pieces,
            Err(error) => {
                self.messages.pop();
                return Err(error);
            }
        };
        self.messages.push(Message::assistant(""));
        pieces.copy = self.messages.last_mut().map(|it| &mut it.content);
        Ok(pieces)
    }
}
