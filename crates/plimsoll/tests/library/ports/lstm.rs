use plimsoll::{loss::CrossEntropy, nn::*, prelude::*};

type State = (Tensor, Tensor);

#[model]
impl Model {
    pub fn new([words, width, hidden]: [usize; 3], dev: &Device) -> Result<Self> {
        Ok(Self {
            embed: Embedding::new(words, width, dev)?.padding_idx(0)?,
            lstm: Lstm::new(width, hidden, 2, dev)?.batch_first(true),
            head: Linear::new(hidden, words, dev)?,
        })
    }

    fn forward(&self, tokens: &Tensor, state: Option<&State>) -> Result<(Tensor, State)> {
        let (output, state) = self.lstm.run(&tokens.apply(&self.embed)?, state)?;
        Ok((output.apply(&self.head)?, state))
    }

    pub fn loss(&self, tokens: &Tensor) -> Result<Tensor> {
        let (logits, _) = self.forward(&tokens.index((.., ..-1))?, None)?;
        let next = tokens.index((.., 1..))?;
        CrossEntropy::new().ignore(0).mean(&logits, &next)
    }
}
