//! A model's settings in JSON, read so that each error names its file and its key.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use traxel_tracer::{Error, Result};

use crate::bad_input;
use crate::files::parsed;

/// The largest width or vocabulary. Products of these cannot overflow.
const MOST_SIZE: usize = 1 << 24;
/// The most layers, heads or experts.
const MOST_COUNT: usize = 1 << 10;
/// How much of a value an error quotes.
const MOST_QUOTED: usize = 200;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The file, and the key of the object within it if that is not the whole.
    place: String,
    values: Map<String, Value>,
}

impl Config {
    pub fn new(place: &str, values: Map<String, Value>) -> Config {
        let place = place.into();
        Config { place, values }
    }

    pub fn parse(name: &str, text: &str) -> Result<Config> {
        Ok(Config::new(name, parsed(name, text)?))
    }

    /// With these values for the keys that it lacks. A null stays, since it can turn a default off.
    pub fn with_defaults(mut self, defaults: Value) -> Config {
        for (key, value) in defaults.as_object().expect("defaults have keys") {
            self.values.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    /// With these values, whatever it has.
    pub fn with_fixed(mut self, fixed: Value) -> Config {
        let fixed = fixed.as_object().expect("fixed values have keys");
        self.values.extend(fixed.clone());
        self
    }

    #[cfg(feature = "text")]
    pub fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.values.iter()
    }

    /// `None` if it is missing or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value).map_err(|cause: serde_json::Error| {
            let title = format!("`{key}` in {} cannot be read: {cause}", self.place);
            bad_input(title, "correct it, or download the file again")
        })
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.missing(key))
    }

    /// False if it is missing.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// The object under a key, unless that is missing or empty.
    pub fn part(&self, key: &str) -> Result<Option<Config>> {
        let values = self.get::<Map<_, _>>(key)?.filter(|it| !it.is_empty());
        let place = format!("{}'s `{key}`", self.place);
        Ok(values.map(|values| Config { place, values }))
    }

    pub fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        self.bounded(key, MOST_SIZE)
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.optional_size(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn optional_count(&self, key: &str) -> Result<Option<usize>> {
        self.bounded(key, MOST_COUNT)
    }

    pub fn count(&self, key: &str) -> Result<usize> {
        self.optional_count(key)?.ok_or_else(|| self.missing(key))
    }

    /// A count that divides `whole`, which is the value of `whole_key`.
    pub fn divisor(&self, key: &str, whole_key: &str, whole: usize) -> Result<usize> {
        let count = self.count(key)?;
        if !whole.is_multiple_of(count) {
            return Err(self.refusal(key, &format!("it must divide `{whole_key}`")));
        }
        Ok(count)
    }

    pub fn optional_positive(&self, key: &str) -> Result<Option<f64>> {
        match self.get(key)? {
            Some(..=0.0) => Err(self.refusal(key, "it must be above 0")),
            number => Ok(number),
        }
    }

    pub fn positive(&self, key: &str) -> Result<f64> {
        self.optional_positive(key)?
            .ok_or_else(|| self.missing(key))
    }

    /// What the key's text stands for among the `choices`.
    pub fn choice<T: Clone>(&self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        let text: String = self.required(key)?;
        let found = choices.iter().find(|(name, _)| *name == text);
        found.map(|(_, value)| value.clone()).ok_or_else(|| {
            let names = Vec::from_iter(choices.iter().map(|(name, _)| *name));
            self.refusal(key, &format!("traxel has {}", names.join(", ")))
        })
    }

    /// Refuses any of these keys that has another value than the one given, or than null.
    pub fn refuse_others(&self, honoured: Value, help: &str) -> Result<()> {
        for (key, only) in honoured.as_object().expect("honoured values have keys") {
            let value = self.values.get(key).unwrap_or(&Value::Null);
            let is_same_number = value.is_number() && value.as_f64() == only.as_f64();
            if !value.is_null() && value != only && !is_same_number {
                return Err(self.refusal(key, help));
            }
        }
        Ok(())
    }

    pub fn refusal(&self, key: &str, help: &str) -> Error {
        let value = self.values.get(key).unwrap_or(&Value::Null).to_string();
        let value = String::from_iter(value.chars().take(MOST_QUOTED));
        let title = format!(
            "`{key}` is {value} in {}, which is not supported",
            self.place
        );
        bad_input(title, help)
    }

    fn bounded(&self, key: &str, most: usize) -> Result<Option<usize>> {
        match self.get(key)? {
            Some(size) if !(1..=most).contains(&size) => {
                Err(self.refusal(key, &format!("it must be from 1 to {most}")))
            }
            size => Ok(size),
        }
    }

    fn missing(&self, key: &str) -> Error {
        let title = format!("{} has no `{key}`", self.place);
        bad_input(title, "use the file that transformers saved with the model")
    }
}
