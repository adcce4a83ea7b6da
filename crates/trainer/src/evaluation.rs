//! Running a batch without training on it.

use plimsoll_data::Batch;
use plimsoll_tensor::Result;

use crate::attempt::{Attempt, Staged, Task, Work};
use crate::examine::Examiner;
use crate::ranks::pool_losses;
use crate::recovery::Fitted;
use crate::report::memory_of;
use crate::split::{Portion, held_of, share_of};
use crate::{Step, StepReport, Trainer};

impl Trainer {
    /// Runs `body` on a batch in evaluation mode, without gradients, and changes no state. It
    /// recovers as a step does, and reports the terms that `body` [logs](Step::log).
    pub fn evaluate<B: Batch>(
        &mut self,
        batch: &B,
        body: impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<()>,
    ) -> Result<StepReport> {
        let portion = share_of(batch)?;
        let topic = self.align_ranks("evaluation", portion, &batch.origins())?;
        let mut report = self
            .run_unchanging(Work::Evaluation, topic.as_deref(), batch, portion, body)?
            .1;
        if let Some(topic) = topic {
            report.losses = pool_losses(&topic, report.losses)?;
        }
        Ok(report)
    }

    /// As [`evaluate`](Self::evaluate), but returns what `body` gives for each micro-batch, in
    /// order. Return values on the host, so that they take no memory from later micro-batches.
    ///
    /// The batch is split only if each sample's result is its own: `body` sums nothing over the
    /// samples, and reads values only after its last op, with the samples on their first axis.
    ///
    /// Unlike a step or an evaluation, it involves no other [rank](plimsoll_tensor::Rank), and runs every sample that
    /// this one holds.
    pub fn infer<B: Batch, T>(
        &mut self,
        batch: &B,
        body: impl Fn(&B::Piece) -> Result<T>,
    ) -> Result<(Vec<T>, StepReport)> {
        let portion = held_of(batch)?;
        self.run_unchanging(Work::Inference, None, batch, portion, |_, piece| {
            body(piece)
        })
    }

    fn run_unchanging<B: Batch, T>(
        &mut self,
        work: Work,
        topic: Option<&str>,
        batch: &B,
        portion: Portion,
        body: impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<T>,
    ) -> Result<(Vec<T>, StepReport)> {
        self.check_whole()?;
        // One rank's inference must not change the key of the next evaluation, which all share.
        let is_apart = topic.is_none() && self.process_group.is_some();
        let passes = &mut self.evaluations_since_step[usize::from(is_apart)];
        *passes += 1;
        let pass = *passes | u64::from(is_apart) << 63;
        let random_key = self.random_key(pass);
        let (device, earlier, samples) =
            (&self.device.clone(), self.device.evictions(), portion.whole);
        let name = if work == Work::Inference {
            "inference"
        } else {
            "evaluation"
        };
        let task = Task {
            name,
            work,
            device,
            portion,
            random_key,
        };
        let policy = self.evaluation.policy();
        let mut fit = |examiner: &Examiner<'_>, mode| {
            let fitted = self
                .evaluation
                .fit(examiner, mode, |mode, split, follower| {
                    Attempt {
                        follower,
                        is_lockstep: mode.is_lockstep(),
                        exchange: examiner.exchange.as_deref(),
                        ..Attempt::new(task, batch, split)
                    }
                    .run(&body)
                });
            fitted.map_err(|error| self.add_smallest_limit(error, batch, work, &body))
        };
        let Fitted {
            outcome: Staged {
                outputs, losses, ..
            },
            micro_batch,
            retries,
        } = Examiner::new(task, batch, &body).settle(topic, policy, &mut fit)?;
        let (evictions, leaked_bytes) = (device.evictions() - earlier, self.leaks.leaked_bytes());
        Ok((
            outputs,
            StepReport {
                losses,
                samples,
                micro_batch,
                retries,
                evictions,
                leaked_bytes,
                loss_scale: 1.0,
                number: None,
                memory: memory_of(device),
            },
        ))
    }
}
