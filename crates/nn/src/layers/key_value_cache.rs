use plimsoll_tensor::{Result, Tensor, locate_errors};

/// One attention layer's keys and values so far, so that generating takes each token through the model once.
///
/// Causal attention to them needs [`AttentionOptions::after_earlier_keys`](plimsoll_tensor::AttentionOptions::after_earlier_keys).
#[derive(Clone, Debug, Default)]
pub struct KeyValueCache {
    kept: Option<[Tensor; 2]>,
    window: Option<usize>,
    positions: usize,
}

#[locate_errors]
impl KeyValueCache {
    /// An empty cache that keeps everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps only what a sliding window of so many keys can still see.
    #[must_use]
    pub fn window(self, keys: usize) -> Self {
        Self {
            window: Some(keys),
            ..self
        }
    }

    /// The tokens that it has been given, which is the position of the next.
    pub fn positions(&self) -> usize {
        self.positions
    }

    /// Adds keys and values, each `[batch, heads, length, width]`, and gives them after the earlier
    /// ones. An error leaves the cache as it was.
    pub fn extend(&mut self, keys: &Tensor, values: &Tensor) -> Result<[Tensor; 2]> {
        let [_, _, added, _] = keys
            .dims()
            .map_err(|error| error.context("a cache's keys"))?;
        let joined = |at: usize, new: &Tensor| match &self.kept {
            Some(kept) => Tensor::concat(&[kept[at].clone(), new.clone()], 2),
            None => Ok(new.clone()),
        };
        let all = [joined(0, keys)?, joined(1, values)?];
        let len = all[0].shape()[2];
        let kept = self
            .window
            .map_or(len, |window| len.min(window.saturating_sub(1)));
        let [keys, values] = all
            .each_ref()
            .map(|it| it.detach().narrow(2, len - kept, kept));
        self.kept = Some([keys?, values?]);
        self.positions += added;
        Ok(all)
    }
}
