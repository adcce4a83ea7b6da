use plimsoll_tensor::{DType, Error, Result, Tensor, locate_errors};

/// Draws tokens from a language model's logits. As in transformers, the temperature comes first, then
/// top-k, and then top-p. The numbers are keyed as for [`Tensor::normal`].
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    temperature: f64,
    top_k: usize,
    top_p: f64,
}

#[locate_errors]
impl Sampler {
    /// Divides the logits by `temperature`. At 0 it takes the likeliest token.
    pub fn new(temperature: f64) -> Self {
        Self {
            temperature,
            top_k: usize::MAX,
            top_p: 1.0,
        }
    }

    /// Draws among only the `k` likeliest.
    #[must_use]
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: k, ..self }
    }

    /// Draws among only the fewest likeliest whose probabilities add up to `p`.
    #[must_use]
    pub fn top_p(self, p: f64) -> Self {
        Self { top_p: p, ..self }
    }

    /// A token for each row of `logits`, `[.., vocabulary]`, as `I64` `[..]`.
    pub fn sample(&self, logits: &Tensor) -> Result<Tensor> {
        let Self {
            temperature,
            top_k,
            top_p,
        } = *self;
        if !((0.0..f64::INFINITY).contains(&temperature)
            && top_k > 0
            && (0.0..=1.0).contains(&top_p))
        {
            return Err(Error::Input(format!(
                "sampling needs a temperature from 0, a top-k from 1 and a top-p from 0 to 1, not {self:?}"
            )));
        }
        let logits = logits.detach().to_dtype(DType::F32)?;
        if temperature as f32 == 0.0 {
            return logits.argmax(-1);
        }
        // With the best at 0, no temperature overflows.
        let scores = ((&logits - logits.max_over(&[-1]))? / temperature)?;
        let vocabulary = scores.shape().last().copied().unwrap_or(1);
        if top_k >= vocabulary && top_p == 1.0 {
            return draw(&scores);
        }
        let (mut scores, tokens) = scores.topk(top_k.min(vocabulary), -1)?;
        if top_p < 1.0 {
            let chances = scores.softmax(-1)?;
            let likelier = (chances.cumsum(-1)? - &chances)?;
            let is_cut = likelier.ge(top_p)?.logical_and(likelier.gt(0)?)?;
            scores = scores.masked_fill(&is_cut, f64::NEG_INFINITY)?;
        }
        tokens
            .gather(-1, &draw(&scores)?.unsqueeze(-1)?)?
            .squeeze(-1)
    }
}

/// The best score under Gumbel noise is a draw from their softmax.
fn draw(scores: &Tensor) -> Result<Tensor> {
    let uniform = Tensor::uniform(
        f32::MIN_POSITIVE.into(),
        1.0,
        scores.shape(),
        scores.device(),
    )?;
    (scores - (-uniform.log()?)?.log())?.argmax(-1)
}
