//! The text that each new token adds.

use std::mem;

use traxel_tracer::Result;

use super::Tokenizer;

pub(super) struct Detokenizer<'a> {
    tokenizer: &'a Tokenizer,
    /// The last tokens whose text has been given. A token's text can depend on those before it.
    before: Vec<u32>,
    /// Those after them, which end within a character.
    pending: Vec<u32>,
}

impl<'a> Detokenizer<'a> {
    /// For the tokens that follow these.
    pub fn after(tokenizer: &'a Tokenizer, before: Vec<u32>) -> Self {
        Self {
            tokenizer,
            before,
            pending: Vec::new(),
        }
    }

    /// The text is empty until a character is whole.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.pending.push(token);
        let text = self.rest()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.before = mem::take(&mut self.pending);
        Ok(text)
    }

    /// The text that was held back, if there is any.
    pub fn finish(&mut self) -> Result<Option<String>> {
        let text = self.rest()?;
        self.pending.clear();
        Ok(Some(text).filter(|it| !it.is_empty()))
    }

    fn rest(&self) -> Result<String> {
        let known = self.tokenizer.decode(&self.before)?;
        let whole = [&self.before[..], &self.pending].concat();
        match self.tokenizer.decode(&whole)?.strip_prefix(&known) {
            Some(rest) => Ok(rest.into()),
            // One stray byte spoils the whole run of byte tokens before it.
            None => self.tokenizer.decode(&self.pending),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stray_bytes_lose_no_text_and_repeat_none() {
        let root = env!("CARGO_MANIFEST_DIR");
        let tokenizer = Tokenizer::load(format!("{root}/../../tests/language/gguf/llama.gguf"));
        let tokenizer = tokenizer.unwrap();
        let encode = |text| tokenizer.encode_bare(text).unwrap();
        let after = |prompt, tokens: &[u32]| {
            let mut pieces = Detokenizer::after(&tokenizer, encode(prompt));
            let text = String::from_iter(tokens.iter().map(|&it| pieces.push(it).unwrap()));
            text + &pieces.finish().unwrap().unwrap_or_default()
        };
        // A space, and then bytes.
        let [_, line, first, _, _, _] = encode("\n🙂")[..] else {
            panic!("the vocabulary has changed");
        };
        let word = encode("a");
        assert_eq!(after("a", &encode("\n🙂")), " \n🙂");
        assert_eq!(
            after("a", &[&[line, first], &word[..]].concat()),
            "\n\u{fffd} a"
        );
        assert_eq!(after("a", &[line, first]), "\n\u{fffd}");
        assert_eq!(after("a\u{fffd}", &word), " a");
    }
}
