use std::collections::BTreeMap;

use plimsoll_data::Batch;
use plimsoll_nn::Module;
use plimsoll_tensor::{
    Device, Error, Evictions, Memory, PreparedTransaction, Result, random_bits, size,
};

use crate::attempt::{Attempt, NonFinite, Staged, Task, Work};
use crate::commit::Commit;
use crate::examine::Examiner;
use crate::leak::LeakWatch;
use crate::loss_scale::LossScale;
use crate::optim::Settings;
use crate::policy::Mode;
use crate::ranks::{ProcessGroup, agree, book_bucket};
use crate::recovery::{Fitted, Recovery};
use crate::report::memory_of;
use crate::split::{Portion, share_of};
use crate::{Optimizer, OptimizerId, Step, StepReport};

/// Keys the random numbers of the optimizers' rules. No count of evaluations reaches it.
const UPDATE_PASS: u64 = u64::MAX;

/// How a [`Trainer`] starts.
#[derive(Clone, Debug, Default)]
pub struct TrainerOptions {
    seed: u64,
    micro_batch: Option<usize>,
    is_exact: Option<bool>,
}

impl TrainerOptions {
    /// Keys the random numbers inside steps. The default is 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The most samples to run together. The default is the whole batch.
    ///
    /// A step whose samples are coupled, as by batch norm, is split at this size too, with a warning
    /// that its result changes. It is not split further, so the memory limit still changes nothing.
    #[must_use]
    pub fn micro_batch(self, samples: usize) -> Self {
        Self {
            micro_batch: Some(samples),
            ..self
        }
    }

    /// By default, only [`micro_batch`](Self::micro_batch) splits a step whose result would change.
    /// With `true` not even that does. With `false` running out of memory does too, with a warning,
    /// and [ranks](plimsoll_tensor::Rank) sum nothing but gradients.
    #[must_use]
    pub fn exact(self, is_exact: bool) -> Self {
        let is_exact = Some(is_exact);
        Self { is_exact, ..self }
    }
}

/// Runs training steps as transactions, and when memory runs out splits the batch, then evicts.
#[derive(Debug)]
pub struct Trainer {
    pub(crate) device: Device,
    pub(crate) seed: u64,
    pub(crate) steps: u64,
    pub(crate) optimizers: BTreeMap<OptimizerId, Optimizer>,
    pub(crate) training: Recovery,
    /// Evaluation needs less memory, so it finds a size of its own.
    pub(crate) evaluation: Recovery,
    pub(crate) loss_scale: Option<LossScale>,
    pub(crate) process_group: Option<ProcessGroup>,
    /// The device's count, as it was at the last step.
    limit_rises: u64,
    /// The evaluations that the ranks have run together, and the passes of this process alone.
    pub(crate) evaluations_since_step: [u64; 2],
    pub(crate) leaks: LeakWatch,
    pub(crate) refers_to_frozen: bool,
    /// Set while state is part old and part new.
    pub(crate) is_poisoned: bool,
}

/// An attempt at a step that has succeeded.
enum Attempted {
    Prepared(Prepared),
    /// It awaits the other ranks' gradients.
    Partial(Staged<()>),
}

/// A step that needs no more memory, with its losses.
type Prepared = (Vec<(String, f64)>, Commit, PreparedTransaction);

impl Trainer {
    /// A trainer with no optimizers yet. In one of several [ranks](plimsoll_tensor::Rank), it waits for the others.
    pub fn new(device: &Device, options: TrainerOptions) -> Result<Self> {
        if options.micro_batch == Some(0) {
            return Err(Error::Input("the micro-batch must be at least 1".into()));
        }
        let process_group = ProcessGroup::for_device(device)?;
        Ok(Self {
            process_group,
            ..Self::alone(device, &options)
        })
    }

    /// One that never waits for other ranks.
    pub(crate) fn alone(device: &Device, options: &TrainerOptions) -> Self {
        Self {
            device: device.clone(),
            seed: options.seed,
            steps: 0,
            optimizers: BTreeMap::new(),
            training: Recovery::new(options.micro_batch, options.is_exact),
            evaluation: Recovery::new(options.micro_batch, options.is_exact),
            loss_scale: LossScale::for_device(device),
            process_group: None,
            limit_rises: Memory(device).limit_rises(),
            evaluations_since_step: [0; 2],
            leaks: LeakWatch::default(),
            refers_to_frozen: false,
            is_poisoned: false,
        }
    }

    /// Adds an optimizer for a module, or a tuple of modules.
    pub fn optimizer(
        &mut self,
        settings: impl Into<Settings>,
        module: impl Module,
    ) -> Result<OptimizerId> {
        let id = OptimizerId::new();
        let optimizer = Optimizer::new(settings, module)?;
        (self.optimizers.values()).try_for_each(|other| optimizer.check_works_beside(other))?;
        self.optimizers.insert(id, optimizer);
        self.process_group
            .iter_mut()
            .for_each(ProcessGroup::check_soon);
        Ok(id)
    }

    /// Trains on one batch. `body` runs once for each micro-batch, and again on a retry.
    /// Before the batch is split it is also rehearsed, without computing, to show that this changes nothing.
    ///
    /// Every optimizer that `body` [minimized](Step::minimize) for moves once, after the last
    /// micro-batch. On an error, such as a loss that is not finite, nothing has changed. If the
    /// step cannot fit at all, `body` also gets a [dry run](Self::dry_run), to find the limit that would do.
    pub fn step<B: Batch>(
        &mut self,
        batch: &B,
        body: impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<()>,
    ) -> Result<StepReport> {
        self.check_whole()?;
        let (portion, earlier) = (share_of(batch)?, self.device.evictions());
        self.forget_past_squeeze();
        let work = format!("step {}", self.steps + 1);
        let topic = self.align_ranks(&work, portion, &batch.origins())?;
        let (device, random_key) = (&self.device.clone(), self.random_key(0));
        let task = Task {
            name: &work,
            work: Work::Training,
            device,
            portion,
            random_key,
        };
        let (examiner, policy) = (Examiner::new(task, batch, &body), self.training.policy());
        let fitted = examiner.settle(topic.as_deref(), policy, &mut |examiner, mode| {
            let fitted = self.fit_step(examiner, mode, batch, &body);
            fitted.map_err(|error| {
                self.blame_leak(self.add_smallest_limit(error, batch, Work::Training, &body))
            })
        })?;
        self.commit(&topic.unwrap_or(work), portion, fitted, earlier)
    }

    /// Under a clearly larger limit, the micro-batch that fitted before says nothing.
    fn forget_past_squeeze(&mut self) {
        let rises = Memory(&self.device).limit_rises();
        if std::mem::replace(&mut self.limit_rises, rises) < rises {
            for recovery in [&mut self.training, &mut self.evaluation] {
                recovery.resume(Recovery::new(recovery.policy().ceiling, None));
            }
        }
    }

    fn fit_step<P>(
        &mut self,
        examiner: &Examiner<'_>,
        mode: Mode,
        batch: &dyn Batch<Piece = P>,
        body: &impl Fn(&Step<'_, P>, &P) -> Result<()>,
    ) -> Result<Fitted<(Attempted, Option<LossScale>)>> {
        let (update_key, mut loss_scale) = (self.random_key(UPDATE_PASS), self.loss_scale);
        let (task, exchange, optimizers) = (
            examiner.task,
            examiner.exchange.as_deref(),
            &mut self.optimizers,
        );
        let attempt = |mode: &Mode, split, follower: Option<&_>| loop {
            for optimizer in optimizers.values_mut() {
                optimizer.reach.restart();
            }
            let attempt = Attempt {
                follower,
                is_lockstep: mode.is_lockstep(),
                exchange,
                optimizers: Some(optimizers),
                loss_scale: factor(loss_scale),
                ..Attempt::new(task, batch, split)
            };
            let mut staged = attempt.run(body)?;
            // In lockstep no rank can repeat an attempt without the others.
            if let Some(exchange) = exchange.filter(|_| mode.is_lockstep() && loss_scale.is_some())
                && !matches!(staged.non_finite, Some(NonFinite::Loss(..)))
                && exchange.must_repeat(staged.non_finite.is_some())?
            {
                staged.non_finite = Some(NonFinite::Gradient);
            }
            match (
                &staged.non_finite,
                loss_scale.and_then(LossScale::after_overflow),
            ) {
                (None, _) if exchange.is_some() => {
                    return Ok((Attempted::Partial(staged), loss_scale));
                }
                (None, _) => {
                    book_bucket(task.device, optimizers)?;
                    return Ok((
                        Attempted::Prepared(prepare(optimizers, staged, update_key)?),
                        loss_scale,
                    ));
                }
                (Some(NonFinite::Gradient), lower @ Some(_)) => loss_scale = lower,
                (Some(cause), _) => {
                    let (work, wider) = (task.name, loss_scale.map_or("", |_| " or bf16"));
                    return Err(Error::NonFinite(format!(
                        "{work}: {cause}, so the step was not applied; a lower learning rate{wider} may help"
                    )));
                }
            }
        };
        self.training.fit(examiner, mode, attempt)
    }

    fn commit(
        &mut self,
        topic: &str,
        portion: Portion,
        fitted: Fitted<(Attempted, Option<LossScale>)>,
        earlier: Evictions,
    ) -> Result<StepReport> {
        let Fitted {
            outcome: (attempted, mut loss_scale),
            micro_batch,
            retries,
        } = fitted;
        let (losses, commit, transaction) = match attempted {
            Attempted::Prepared(prepared) => prepared,
            // No retry can follow the sum, so from here a shortage is met by evicting.
            Attempted::Partial(mut staged) => {
                let process_group = self
                    .process_group
                    .as_ref()
                    .expect("only a process group's attempts are partial");
                process_group.combine(topic, &mut staged, &mut loss_scale, &self.optimizers)?;
                // They were of this rank's part.
                staged.squares.clear();
                let update_key = self.random_key(UPDATE_PASS);
                agree(topic, prepare(&mut self.optimizers, staged, update_key))?
            }
        };

        self.is_poisoned = true;
        commit.apply(&mut self.optimizers)?;
        transaction.commit();
        self.loss_scale = loss_scale.map(LossScale::after_step);
        self.steps += 1;
        self.evaluations_since_step = [0; 2];
        self.is_poisoned = false;

        self.leaks.after_step(&self.device);
        let (evictions, leaked_bytes) =
            (self.device.evictions() - earlier, self.leaks.leaked_bytes());
        Ok(StepReport {
            losses,
            samples: portion.whole,
            micro_batch,
            retries,
            evictions,
            leaked_bytes,
            loss_scale: factor(loss_scale).into(),
            number: Some(self.steps),
            memory: memory_of(&self.device),
        })
    }

    /// The number of committed steps, including those before a checkpoint.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The seed, which after [`resume`](Self::resume) is the checkpoint's.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The rate that an optimizer's next step will use, with its schedule and any plateaus applied.
    pub fn learning_rate(&self, optimizer: &OptimizerId) -> Result<f64> {
        let optimizer = self.optimizers.get(optimizer);
        optimizer
            .map(Optimizer::learning_rate)
            .ok_or_else(OptimizerId::foreign)
    }

    /// The norm of an optimizer's last gradients before clipping, if it clips.
    pub fn gradient_norm(&self, optimizer: &OptimizerId) -> Result<Option<f64>> {
        let optimizer = self.optimizers.get(optimizer);
        optimizer
            .map(Optimizer::gradient_norm)
            .ok_or_else(OptimizerId::foreign)
    }

    /// Sets the rate that an optimizer's schedule scales.
    pub fn set_learning_rate(&mut self, optimizer: &OptimizerId, learning_rate: f64) -> Result<()> {
        self.optimizer_mut(optimizer)?
            .set_learning_rate(learning_rate)
    }

    /// Tells an optimizer's [`Plateau`](crate::optim::Plateau) how training is going, say once an epoch.
    pub fn report_metric(&mut self, optimizer: &OptimizerId, metric: f64) -> Result<()> {
        self.optimizer_mut(optimizer)?.report_metric(metric)
    }

    fn optimizer_mut(&mut self, id: &OptimizerId) -> Result<&mut Optimizer> {
        self.optimizers.get_mut(id).ok_or_else(OptimizerId::foreign)
    }

    /// With several ranks: makes sure that they are alike, and names the work for their rendezvous.
    pub(crate) fn align_ranks(
        &mut self,
        work: &str,
        portion: Portion,
        origins: &[String],
    ) -> Result<Option<String>> {
        let Some(process_group) = &mut self.process_group else {
            return Ok(None);
        };
        process_group.align(self.steps, &mut self.seed, &mut self.optimizers)?;
        let rates = Vec::from_iter(self.optimizers.values().map(Optimizer::learning_rate));
        let samples = portion.whole;
        let data = String::from_iter(origins.iter().map(|origin| format!(" on {origin}")));
        Ok(Some(format!(
            "{work} (batch {samples}, rates {rates:.8?}){data}"
        )))
    }

    /// Pass 0 is the coming step; the others are the evaluations before it.
    pub(crate) fn random_key(&self, pass: u64) -> u64 {
        // Kept apart from what the same seed gives new layers and the loader.
        const STEPS: u64 = u64::from_le_bytes(*b"steps\0\0\0");
        [STEPS, self.steps, pass]
            .into_iter()
            .fold(self.seed, random_bits)
    }

    fn blame_leak(&self, error: Error) -> Error {
        match self.leaks.leaked_bytes() {
            leaked if leaked > 0 && error.out_of_memory().is_some() => error.context(format_args!(
                "tensors kept between steps have leaked {}",
                size(leaked)
            )),
            _ => error,
        }
    }

    pub(crate) fn check_whole(&self) -> Result<()> {
        if self.is_poisoned {
            return Err(Error::Device(
                "a fault left this trainer's state half changed; resume from the last checkpoint"
                    .into(),
            ));
        }
        Ok(())
    }
}

fn prepare(
    optimizers: &mut BTreeMap<OptimizerId, Optimizer>,
    staged: Staged<()>,
    random_key: u64,
) -> Result<Prepared> {
    // The commit's staging buffers cannot be evicted and may fill the limit, so they come last.
    let transaction = staged.transaction.prepare()?;
    let commit = Commit::prepare(optimizers, &staged.gradients, &staged.squares, random_key)?;
    Ok((staged.losses, commit, transaction))
}

fn factor(scale: Option<LossScale>) -> f32 {
    scale.map_or(1.0, |scale| scale.factor)
}
