//! One line of JSON, and which of its tokens count.

use minijinja::Value;
use plimsoll::{Error, Result};
use serde::Deserialize;

use super::Sample;
use crate::chat::Chat;
use crate::tokenizer::Tokenizer;

/// No token is as long, so text past so many bytes for each is past the cut.
const MOST_TOKEN_BYTES: usize = 512;

pub enum Record {
    /// A prompt, which may be missing, and what follows it.
    Text(Option<String>, String),
    /// The assistant's messages count from the one at `first` on.
    Chat {
        messages: Vec<Value>,
        tools: Option<Value>,
        first: usize,
    },
}

/// Any other keys are the data set's own business.
#[derive(Deserialize)]
struct Keys {
    messages: Option<Vec<Value>>,
    prompt: Option<Part>,
    completion: Option<Part>,
    text: Option<String>,
    tools: Option<Value>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "prompt and completion must each be a string or a list of messages"
)]
enum Part {
    Text(String),
    Messages(Vec<Value>),
}

impl Record {
    pub fn parse(line: &[u8]) -> Result<Self> {
        let refuse = |problem: &str| Err(Error::Input(problem.into()));
        if !line.starts_with(b"{") || line == b"{" {
            return refuse(
                "expected one whole JSON object on each line; `jq -c '.[]'` makes that of a list",
            );
        }
        let keys: Keys = serde_json::from_slice(line)
            .map_err(|cause| Error::Input(cause.to_string().replace(" at line 1 ", " at ")))?;
        let tools = keys.tools;
        Ok(
            match (keys.messages, keys.prompt, keys.completion, keys.text) {
                (Some(messages), ..) => Self::Chat {
                    messages,
                    tools,
                    first: 0,
                },
                (_, Some(Part::Text(prompt)), Some(Part::Text(completion)), _) => {
                    Self::Text(Some(prompt), completion)
                }
                (_, Some(Part::Messages(prompt)), Some(Part::Messages(completion)), _) => {
                    Self::Chat {
                        first: prompt.len(),
                        messages: [prompt, completion].concat(),
                        tools,
                    }
                }
                (_, Some(_), Some(_), _) => {
                    return refuse(
                        "prompt and completion must both be strings, or both lists of messages",
                    );
                }
                (.., Some(text)) => Self::Text(None, text),
                _ => return refuse("it needs `text`, `messages`, or `prompt` and `completion`"),
            },
        )
    }

    /// Finds what would keep it from being a sample, without the time that tokenizing takes.
    pub fn check(&self, tokenizer: &Tokenizer) -> Result<()> {
        let Self::Chat {
            messages,
            tools,
            first,
        } = self
        else {
            return Ok(());
        };
        for (number, message) in (1..).zip(messages) {
            let [role, content, calls] = ["role", "content", "tool_calls"]
                .map(|key| message.get_attr(key).unwrap_or_default());
            if role.as_str().is_none()
                || !(content.as_str().is_some() || (calls.is_true() && !content.is_true()))
            {
                return Err(Error::Input(format!(
                    "message {number} needs a `role` and a `content` that are strings"
                )));
            }
        }
        // "Assistant" would be taken for a stranger, and not be learnt.
        let mut roles = messages
            .iter()
            .filter_map(|message| message.get_attr("role").ok());
        if let Some(role) = roles.find(|role| {
            !role
                .to_string()
                .chars()
                .all(|it| it.is_ascii_lowercase() || it == '_')
        }) {
            return Err(Error::Input(format!(
                "the role {role:?} is not one word in lower case, such as `user` or `assistant`"
            )));
        }
        if !messages[*first..].iter().any(is_reply) {
            return Err(Error::Input(
                "it has no message to learn, whose `role` is `assistant`".into(),
            ));
        }
        tokenizer
            .template()?
            .render(
                Chat {
                    messages,
                    tools: tools.as_ref(),
                },
                false,
            )
            .map(drop)
    }

    pub fn sample(&self, tokenizer: &Tokenizer, length: usize) -> Result<Sample> {
        let most = length.saturating_mul(MOST_TOKEN_BYTES);
        // A template writes its own special tokens.
        let encode = |text: &str| {
            tokenizer.encode_with(
                &text[..text.floor_char_boundary(most)],
                matches!(self, Self::Text(..)),
            )
        };
        // A token that spans a boundary goes with what follows.
        let count_before = |text: &str, all: &[u32]| {
            Ok::<_, Error>(
                encode(text)?
                    .iter()
                    .zip(all)
                    .take_while(|(a, b)| a == b)
                    .count(),
            )
        };
        let (mut tokens, mut counts);
        match self {
            Self::Text(prompt, rest) => {
                tokens = encode(&[prompt.as_deref().unwrap_or_default(), rest].concat())?;
                let first = prompt
                    .as_ref()
                    .map_or(Ok(0), |prompt| count_before(prompt, &tokens))?;
                tokens.push(tokenizer.end);
                counts = Vec::from_iter((0..tokens.len()).map(|place| place >= first));
            }
            Self::Chat {
                messages,
                tools,
                first,
            } => {
                let (template, chat) = (
                    tokenizer.template()?,
                    Chat {
                        messages,
                        tools: tools.as_ref(),
                    },
                );
                let whole = template.render(chat, false)?;
                tokens = encode(&whole)?;
                counts = vec![false; tokens.len()];
                for turn in (*first..messages.len()).filter(|&turn| is_reply(&messages[turn])) {
                    let reply = template.reply(chat, &whole, turn)?;
                    let [start, end] = [
                        count_before(&whole[..reply.start], &tokens)?,
                        count_before(&whole[..reply.end], &tokens)?,
                    ];
                    counts[start.min(end)..end].fill(true);
                    if end >= length {
                        break;
                    }
                }
            }
        }
        let is_cut = tokens.len() > length;
        tokens.truncate(length);
        counts.truncate(length);
        Ok(Sample {
            tokens,
            counts,
            is_cut,
        })
    }
}

/// In OpenAI's files, a weight of 0 marks a reply that is not to be learnt.
fn is_reply(message: &Value) -> bool {
    let [role, weight] = ["role", "weight"].map(|key| message.get_attr(key).unwrap_or_default());
    role.as_str() == Some("assistant") && weight != Value::from(0)
}
