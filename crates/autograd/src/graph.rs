//! The record of how values were made, as far as gradients need it.

use std::iter;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;

/// What flows backward through a graph.
pub trait Value: Clone + 'static {
    /// What a node knows of the value that it stands for.
    type Note: Send + Sync;
    /// What rules and sums fail with.
    type Error: From<GraphFreed>;

    /// The gradient so far, with one more part.
    fn add(total: Option<Self>, part: Self, note: &Self::Note) -> Result<Self, Self::Error>;

    /// Runs the rule of the node that has this note.
    fn within(note: &Self::Note, rule: impl FnOnce() -> Outcome<Self>) -> Outcome<Self>;
}

pub(crate) type Outcome<V, T = ()> = Result<T, <V as Value>::Error>;

/// An earlier backward pass has used up a rule that this one needs.
#[derive(Debug)]
pub struct GraphFreed;

/// Turns the gradient of a result into those of all its inputs. It owns the values that it reads,
/// and frees them as it runs. A pass that retains the graph runs a copy.
pub trait Rule<V: Value>: Send {
    /// Gives `to` the inputs' gradients.
    fn run(self: Box<Self>, gradient: V, to: &mut Flow<'_, V>) -> Outcome<V>;

    /// A rule that shares this one's values.
    fn copy(&self) -> Box<dyn Rule<V>>;
}

impl<V: Value, F> Rule<V> for F
where
    F: FnOnce(V, &mut Flow<'_, V>) -> Outcome<V> + Clone + Send + 'static,
{
    fn run(self: Box<Self>, gradient: V, to: &mut Flow<'_, V>) -> Outcome<V> {
        self(gradient, to)
    }

    fn copy(&self) -> Box<dyn Rule<V>> {
        Box::new(self.clone())
    }
}

/// The node of each input of an op that has one.
pub type Inputs<V> = SmallVec<[Option<Arc<Node<V>>>; 3]>;

/// Ids grow with time, so a node's inputs all have lower ones.
pub type NodeId = u64;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// Tells the nodes made so far from those made later.
pub fn next_id() -> NodeId {
    NEXT_ID.load(Ordering::Relaxed)
}

/// A leaf, or a result that depends on one.
pub struct Node<V: Value> {
    /// No other node has the same.
    pub id: NodeId,
    /// What is known of its value.
    pub note: V::Note,
    /// `None` in a leaf, and once a backward pass has used it.
    rule: Mutex<Option<Box<dyn Rule<V>>>>,
    pub(crate) inputs: Inputs<V>,
}

impl<V: Value> Node<V> {
    /// A value at which gradients end.
    pub fn leaf(note: V::Note) -> Arc<Self> {
        Self::new(note, Inputs::new(), None)
    }

    /// The result of an op.
    pub fn result(note: V::Note, inputs: Inputs<V>, rule: Box<dyn Rule<V>>) -> Arc<Self> {
        Self::new(note, inputs, Some(rule))
    }

    /// Whether gradients end here.
    pub fn is_leaf(&self) -> bool {
        self.inputs.is_empty()
    }

    fn new(note: V::Note, inputs: Inputs<V>, rule: Option<Box<dyn Rule<V>>>) -> Arc<Self> {
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            note,
            rule: Mutex::new(rule),
            inputs,
        })
    }

    pub(crate) fn rule(&self) -> MutexGuard<'_, Option<Box<dyn Rule<V>>>> {
        self.rule.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<V: Value> Drop for Node<V> {
    /// Unwinds with a list, since recursion would overflow the stack on a long chain.
    fn drop(&mut self) {
        // The rule goes while the inputs still keep the nodes of its values alive.
        let inputs_of = |node: &mut Self| {
            node.rule().take();
            std::mem::take(&mut node.inputs)
        };
        let mut pending = inputs_of(self);
        while let Some(input) = pending.pop() {
            if let Some(mut last_use) = input.and_then(Arc::into_inner) {
                pending.extend(inputs_of(&mut last_use));
            }
        }
    }
}

/// Where a rule sends its inputs' gradients. Each is added to its total at once, and so is freed
/// before the next is made.
pub struct Flow<'a, V: Value> {
    pub(crate) node: &'a Arc<Node<V>>,
    /// Those that lead to nothing wanted are `None`.
    pub(crate) inputs: SmallVec<[Option<&'a Node<V>>; 3]>,
    pub(crate) totals: &'a mut crate::Totals<V>,
}

impl<V: Value> Flow<'_, V> {
    /// The node whose rule is running.
    pub fn node(&self) -> &Arc<Node<V>> {
        self.node
    }

    fn input(&self, place: usize) -> Option<&Node<V>> {
        *self.inputs.get(place)?
    }

    /// Whether the gradient of the input at this place is wanted.
    pub fn wants(&self, place: usize) -> bool {
        self.input(place).is_some()
    }

    /// Gives an input the gradient that `make` finds from its note, if that is wanted.
    pub fn give(
        &mut self,
        place: usize,
        make: impl FnOnce(&V::Note) -> Outcome<V, V>,
    ) -> Outcome<V> {
        match self.input(place).map(|input| make(&input.note)) {
            Some(part) => self.add(place, part?),
            None => Ok(()),
        }
    }

    /// As [`give`](Self::give) for each input in turn. The last that is wanted gets `gradient` itself,
    /// so that it can take over the buffer.
    pub fn give_each(
        &mut self,
        gradient: V,
        mut make: impl FnMut(usize, V, &V::Note) -> Outcome<V, V>,
    ) -> Outcome<V> {
        let mut copies = iter::repeat_n(gradient, self.inputs.iter().flatten().count());
        (0..self.inputs.len()).try_for_each(|place| {
            self.give(place, |note| {
                make(place, copies.next().expect("one for each"), note)
            })
        })
    }

    /// As [`give`](Self::give), where `make` takes the gradient so far and adds to it.
    pub fn add_to(
        &mut self,
        place: usize,
        make: impl FnOnce(Option<V>, &V::Note) -> Outcome<V, V>,
    ) -> Outcome<V> {
        let so_far = self.take_total(place);
        self.give(place, |note| make(so_far, note))
    }

    /// Takes away an input's gradient so far, which the rule must give back with its own part added.
    pub fn take_total(&mut self, place: usize) -> Option<V> {
        let id = self.input(place)?.id;
        self.totals.remove(&id)
    }

    /// Leaves an input with no more gradient from this result.
    pub fn skip(&mut self, place: usize) {
        if let Some(input) = self.inputs.get_mut(place) {
            *input = None;
        }
    }

    fn add(&mut self, place: usize, part: V) -> Outcome<V> {
        let input = self.inputs[place].expect("it is wanted");
        let total = V::add(self.totals.remove(&input.id), part, &input.note)?;
        self.totals.insert(input.id, total);
        Ok(())
    }
}
