//! Chat templates, rendered as transformers renders them.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io;
use std::ops::Range;
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Kwargs;
use minijinja::{Environment, ErrorKind, Value, context};
use plimsoll::{Error, Result};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use crate::folder::{Settings, read_text};

const NAME: &str = "chat template";
/// Stands in for a reply, to show where a template puts it. No text has these noncharacters.
const MARK: &str = "\u{fdd0}\u{fdd1}\u{fdd0}";

#[derive(Clone)]
pub struct Template {
    /// A template that does not compile is an error only where it is used.
    environment: Result<Environment<'static>, String>,
}

#[derive(Clone, Copy)]
pub struct Chat<'a> {
    pub messages: &'a [Value],
    pub tools: Option<&'a Value>,
}

pub fn message(role: &str, content: &str) -> Value {
    context! { role, content }
}

impl Template {
    /// `special` has the special tokens, by names such as `eos_token`.
    pub fn read(
        folder: &Path,
        config: &Settings,
        special: BTreeMap<String, String>,
    ) -> Result<Option<Self>> {
        let path = folder.join("chat_template.jinja");
        let source = match config.keys.get("chat_template") {
            _ if path.exists() => Some(read_text(&path)?),
            Some(serde_json::Value::Array(named)) => {
                let default = named.iter().find(|it| it["name"] == "default");
                default
                    .and_then(|it| it["template"].as_str())
                    .map(String::from)
            }
            other => other.and_then(|it| it.as_str()).map(String::from),
        };
        Ok(source.map(|source| Self {
            environment: compile(&source, special).map_err(|cause| cause.to_string()),
        }))
    }

    /// With `is_prompt`, it ends where the assistant would begin.
    pub fn render(&self, chat: Chat<'_>, is_prompt: bool) -> Result<String> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::Input(format!("the chat template failed: {cause}"))
        };
        let environment = self.environment.as_ref().map_err(|cause| failed(cause))?;
        let context = context! {
            messages => chat.messages.to_vec(),
            tools => chat.tools.cloned(),
            documents => (),
            add_generation_prompt => is_prompt,
        };
        (environment
            .get_template(NAME)
            .and_then(|template| template.render(context)))
        .map_err(|cause| failed(&cause))
    }

    /// The bytes of the `whole` chat that the assistant writes in this turn: from the end of its
    /// prompt to the end of what closes it. Some templates rewrite earlier turns as later ones come, so
    /// a shorter chat cannot tell that.
    pub fn reply(&self, chat: Chat<'_>, whole: &str, turn: usize) -> Result<Range<usize>> {
        let mut marked = chat.messages.to_vec();
        // Some templates leave out the content of a message that calls tools.
        marked[turn] = message("assistant", MARK);
        let render = |messages, is_prompt| self.render(Chat { messages, ..chat }, is_prompt);
        let (all, so_far) = (render(&marked, false)?, render(&marked[..=turn], false)?);
        let unplaced = || {
            Error::Input(format!(
                "cannot tell where the chat template puts message {}",
                turn + 1
            ))
        };
        let ((before, after), (_, closing)) = all
            .split_once(MARK)
            .zip(so_far.split_once(MARK))
            .ok_or_else(unplaced)?;
        let end = whole
            .strip_suffix(&after[shared_start(after, closing)..])
            .ok_or_else(unplaced)?
            .len();
        let prompt = render(&marked[..turn], true)
            .ok()
            .filter(|prompt| turn > 0 && whole.starts_with(prompt));
        let start = shared_start(before, whole);
        Ok(prompt
            .map_or(start, |prompt| prompt.len().min(start))
            .min(end)..end)
    }
}

fn shared_start(a: &str, b: &str) -> usize {
    a.chars()
        .zip(b.chars())
        .take_while(|(a, b)| a == b)
        .map(|(a, _)| a.len_utf8())
        .sum()
}

fn compile(
    source: &str,
    special: BTreeMap<String, String>,
) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?,
    );
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(invalid(message))
    });
    environment.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        write!(text, "{}", chrono::Local::now().format(format))
            .map_err(invalid)
            .map(|()| text)
    });
    special
        .into_iter()
        .for_each(|(name, token)| environment.add_global(name, token));
    // transformers' own tag marks replies, and writes nothing.
    let mut source = source.replace("\r\n", "\n");
    for open in ["{% ", "{%- ", "{%", "{%-"] {
        for (tag, plain) in [("generation", "if true"), ("endgeneration", "endif")] {
            source = source.replace(&format!("{open}{tag}"), &format!("{open}{plain}"));
        }
    }
    environment
        .add_template_owned(NAME, source)
        .map(|()| environment)
}

fn invalid(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// As Python's `json.dumps` with `ensure_ascii=False`.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let indent = options
        .get::<Option<usize>>("indent")?
        .map(|width| " ".repeat(width.min(64)));
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("tojson cannot ensure ASCII"));
    }
    options.assert_all_used()?;
    let mut text = Vec::new();
    match &indent {
        Some(indent) => value.serialize(&mut Serializer::with_formatter(
            &mut text,
            PrettyFormatter::with_indent(indent.as_bytes()),
        )),
        None => value.serialize(&mut Serializer::with_formatter(&mut text, Spaced)),
    }
    .map_err(invalid)?;
    String::from_utf8(text).map_err(invalid)
}

/// One line, with a space after each comma and colon.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        out.write_all(if is_first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, is_first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}
