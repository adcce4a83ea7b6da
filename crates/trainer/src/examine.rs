//! Finding out, without computing, whether a closure's micro-batches add up to its whole batch.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use plimsoll_tensor::follow::{AllReduce, Coupling, Follower, Outline, Sums, Trace, warm_up};
use plimsoll_tensor::{Result, is_rehearsing};

use crate::Step;
use crate::attempt::{Attempt, Task, Work};
use crate::policy::{Mode, Policy, across_ranks};
use crate::ranks::{Exchange, Proposal, agree_on_mode};
use crate::split::Split;

/// A follower for the micro-batches, unless they need none.
pub(crate) type Verdict = Result<Option<Follower>, Coupling>;

type Rehearse<'a> = Box<dyn Fn(Range<usize>, bool) -> Result<()> + 'a>;

/// Rehearses one closure on one batch.
pub(crate) struct Examiner<'a> {
    pub(crate) task: Task<'a>,
    /// Runs the closure's forward pass on some places, in lockstep or not.
    rehearse: Rehearse<'a>,
    /// Where other ranks run the rest of the batch.
    pub(crate) exchange: Option<Arc<Exchange>>,
    /// What was found for a rank's whole share, which its first attempt can use.
    of_share: Cell<Option<Follower>>,
    /// Whether other ranks hold samples that this one has not.
    lacks_samples: bool,
    /// That of the last micro-batch to be rehearsed.
    outline: Cell<Option<Outline>>,
    is_warm: Cell<bool>,
}

impl<'a> Examiner<'a> {
    pub(crate) fn new<P, T>(
        task: Task<'a>,
        batch: &'a dyn plimsoll_data::Batch<Piece = P>,
        body: &'a impl Fn(&Step<'_, P>, &P) -> Result<T>,
    ) -> Self {
        let rehearse = move |places, is_lockstep| {
            let attempt = Attempt {
                is_lockstep,
                ..Attempt::new(task, batch, task.portion.unsplit())
            };
            attempt.rehearse(places, body)
        };
        Self {
            task,
            rehearse: Box::new(rehearse),
            exchange: None,
            of_share: Cell::default(),
            lacks_samples: batch
                .held_places()
                .is_ok_and(|held| held.len() < task.portion.whole),
            outline: Cell::default(),
            is_warm: Cell::default(),
        }
    }

    /// Calls `fit` with the mode to start in. With a `topic`, all ranks do so together.
    pub(crate) fn settle<T>(
        mut self,
        topic: Option<&str>,
        policy: Policy,
        fit: &mut dyn FnMut(&Self, Mode) -> Result<T>,
    ) -> Result<T> {
        let Some(topic) = topic else {
            // A dry run plays one rank alone.
            return fit(&self, self.opening_mode(policy)?);
        };
        let proposal = self.opening_mode(policy).map(|mode| {
            let outline = self.outline.take().filter(|_| self.lacks_samples);
            Proposal { mode, outline }
        });
        let (mode, exchange) = agree_on_mode(topic, proposal, policy, self.task.portion)?;
        self.exchange = Some(Arc::clone(&exchange));
        exchange.settle(&mut || fit(&self, mode.clone()))
    }

    /// What this rank needs of the others. Alone, nothing is examined until the batch is split.
    fn opening_mode(&self, policy: Policy) -> Result<Mode> {
        let (portion, share) = (self.task.portion, self.task.portion.unsplit());
        match self.examine(&Mode::Separable, share) {
            Ok(follower) => {
                self.of_share.set(follower);
                Ok(Mode::Separable)
            }
            Err(coupling) if policy.allows_inexact(portion) => Ok(Mode::Estimated(coupling)),
            Err(first) => match self.examine(&Mode::Lockstep(None), share) {
                Ok(_) => Ok(Mode::Lockstep(Some(first))),
                Err(coupling) => {
                    // A closure that fails on this rank's own samples too has a fault, and no coupling.
                    if coupling.is_failure() {
                        plimsoll_tensor::rehearse(self.task.device, || {
                            (self.rehearse)(portion.places(), false)
                        })?;
                    }
                    Err(across_ranks(&coupling).context(self.task.name))
                }
            },
        }
    }

    /// The mode that recovery would end in, as memory ran ever shorter.
    pub(crate) fn final_mode(&self, policy: Policy) -> Result<Mode> {
        let (portion, mut mode) = (self.task.portion, self.opening_mode(policy)?);
        loop {
            let split = mode.split(
                portion.samples(),
                policy.sizes(&mode, portion.samples()).floor,
            );
            match self.examine(&mode, split) {
                Ok(_) => return Ok(mode),
                Err(coupling) => mode = policy.after(mode, coupling, portion, split)?,
            }
        }
    }

    pub(crate) fn examine(&self, mode: &Mode, split: Split) -> Verdict {
        let of_share = self.of_share.take();
        let sums = match mode {
            _ if !self.task.is_split_by(split) => return Ok(None),
            Mode::Separable if of_share.is_some() && split.micro_batch == split.samples => {
                return Ok(of_share);
            }
            Mode::Separable | Mode::Kept(..) => Sums::Linear,
            Mode::Lockstep(_) => Sums::OverRanks(self.all_reduce()),
            // Whoever reads a sum from inference adds up the micro-batches' own.
            Mode::Estimated(_) if self.task.work != Work::Inference => Sums::Estimated,
            Mode::Estimated(_) | Mode::Unfollowed(_) => return Ok(None),
        };
        match self.follower(&sums, split) {
            // The first rehearsal may have filled a cache, which later runs only read.
            Err(coupling) if coupling.is_mismatch() => self.follower(&sums, split),
            outcome => outcome,
        }
        .map(Some)
    }

    /// The first and last micro-batches have every size, so a coupling is seldom met in a real one.
    fn follower(&self, sums: &Sums, split: Split) -> Result<Follower, Coupling> {
        let Task {
            device,
            portion,
            work,
            ..
        } = self.task;
        let is_lockstep = matches!(sums, Sums::OverRanks(_));
        if !self.is_warm.replace(true) {
            // Batch norm takes no fewer.
            warm_up(device, 2, &|| (self.rehearse)(0..2, is_lockstep));
        }
        let whole = || (self.rehearse)(0..portion.whole, is_lockstep);
        let trace = Trace::record(device, portion.whole, work == Work::Inference, &whole)?;
        let (follower, mut pieces) = (Follower::new(trace, sums.clone()), portion.pieces(split));
        for places in pieces.next().into_iter().chain(pieces.last()) {
            let piece = || (self.rehearse)(places.clone(), is_lockstep);
            self.outline
                .set(Some(follower.rehearse(device, places.clone(), &piece)?));
        }
        Ok(follower)
    }

    fn all_reduce(&self) -> AllReduce {
        let exchange = self.exchange.clone();
        Arc::new(move |op, numbers| match &exchange {
            Some(exchange) if !is_rehearsing() => exchange.all_reduce(op, numbers),
            _ => Ok(()),
        })
    }
}
