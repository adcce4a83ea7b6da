//! `llm generate`.

use std::io::{self, Write};
use std::time::Instant;

use plimsoll::nn::{KeyValueCache, Sampler};
use plimsoll::prelude::*;
use plimsoll::{Rank, eval_mode, no_grad};
use tracing::info;

use crate::args::GenerateArgs;
use crate::chat::{Chat, message};
use crate::model::Model;
use crate::tokenizer::Tokenizer;
use crate::tuned::Tuned;

/// A long prompt is read so many tokens at a time.
const STRETCH: usize = 1024;

pub fn generate(args: &GenerateArgs) -> Result<()> {
    let tuned = Tuned::find(&args.source, &args.run)?;
    let is_drawing = args.top_k.is_some() || args.top_p.is_some();
    let sampler = Sampler::new(args.temperature.unwrap_or(is_drawing.into()));
    let sampler = sampler
        .top_k(args.top_k.unwrap_or(usize::MAX))
        .top_p(args.top_p.unwrap_or(1.0));
    tuned.run.run(|run| {
        let tokenizer = &tuned.base.tokenizer;
        let prompt = match args.raw || (args.system.is_none() && tokenizer.template().is_err()) {
            true => tokenizer.encode(&args.prompt)?,
            false => chat_prompt(tokenizer, args.system.as_deref(), &args.prompt)?,
        };
        let model = tuned.model(run.device())?;
        let (mut writer, mut written) = (
            Writer::new(&model, tokenizer, prompt, run.device())?,
            Vec::new(),
        );
        let (start, is_shown) = (
            Instant::now(),
            !args.run.dry_run && Rank::current().is_first(),
        );
        while written.len() < args.tokens && !run.is_interrupted() {
            let Some(text) = writer.next(&sampler)? else {
                break;
            };
            written.push(start.elapsed().as_secs_f64());
            // A closed pipe has had all that it wants.
            if is_shown
                && write!(io::stdout(), "{text}")
                    .and_then(|()| io::stdout().flush())
                    .is_err()
            {
                break;
            }
        }
        if is_shown {
            run.print(&"");
        }
        if let Some(seconds) = written.last() {
            info!("wrote {} tokens in {seconds:.1} s", written.len());
        }
        run.summarise("tokens", written.len())?;
        run.summarise("token_seconds", written)
    })
}

pub fn chat_prompt(tokenizer: &Tokenizer, system: Option<&str>, prompt: &str) -> Result<Vec<u32>> {
    let system = system.map(|content| message("system", content));
    let messages = &Vec::from_iter(system.into_iter().chain([message("user", prompt)]));
    tokenizer.encode_with(
        &tokenizer.template()?.render(
            Chat {
                messages,
                tools: None,
            },
            true,
        )?,
        false,
    )
}

/// Continues a prompt, a token at a time.
pub struct Writer<'a> {
    model: &'a Model,
    device: &'a Device,
    stops: &'a [u32],
    decoder: tokenizers::DecodeStream,
    caches: Vec<KeyValueCache>,
    /// The tokens that the caches have yet to take.
    unread: Vec<u32>,
}

impl<'a> Writer<'a> {
    pub fn new(
        model: &'a Model,
        tokenizer: &'a Tokenizer,
        prompt: Vec<u32>,
        device: &'a Device,
    ) -> Result<Self> {
        if prompt.is_empty() {
            return Err(Error::Input("the prompt has no tokens".into()));
        }
        Ok(Self {
            model,
            device,
            stops: &tokenizer.stops,
            decoder: tokenizer.decoder(&prompt),
            caches: model.new_caches(),
            unread: prompt,
        })
    }

    /// The characters that the next token completes, or `None` at the end.
    pub fn next(&mut self, sampler: &Sampler) -> Result<Option<String>> {
        let logits = no_grad(|| eval_mode(|| self.read()))?;
        if logits.is_finite()?.logical_not()?.any()?.item()? != 0.0 {
            return Err(Error::NonFinite("the model's logits are not finite".into()));
        }
        let token = sampler.sample(&logits)?.item()? as u32;
        if self.stops.contains(&token) && !self.device.is_dry_run() {
            return Ok(None);
        }
        self.unread = vec![token];
        let text = self
            .decoder
            .step(&[token])
            .map_err(|cause| Error::Input(format!("cannot decode token {token}: {cause}")))?;
        Ok(Some(text.unwrap_or_default()))
    }

    /// The logits of the token after the unread ones.
    fn read(&mut self) -> Result<Tensor> {
        let mut last = None;
        for stretch in self.unread.chunks(STRETCH) {
            let tokens = Vec::from_iter(stretch.iter().map(|&token| i64::from(token)));
            let tokens = Tensor::from_slice(&tokens, &[1, tokens.len()], self.device)?;
            last = Some(
                self.model
                    .hidden(&tokens, &mut self.caches)?
                    .select(1, -1)?,
            );
        }
        self.model.logits(&last.expect("a token is always unread"))
    }
}
